# One package is built for each release of Open MPI. recipe.yaml has their checksums.
openmpi:
  - 4.1.6
  - 5.0.11
c_stdlib:
  - sysroot
c_stdlib_version:
  - "2.28"
