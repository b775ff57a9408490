# For rattler-build, in the unpacked tarball of `make dist`: see packaging/build.
context:
  version: 0.3.0
  series: ${{ (openmpi | split("."))[:2] | join(".") }}

package:
  name: openmpi-btl-vbuf
  version: ${{ version }}

source:
  - path: ../..
    target_directory: vbuf
  # conda-forge's Open MPI has no internal headers.
  - if: env.exists("OMPI_SOURCE")
    then:
      path: ${{ env.get("OMPI_SOURCE") }}
      target_directory: ompi
    else:
      url: https://download.open-mpi.org/release/open-mpi/v${{ series }}/openmpi-${{ openmpi }}.tar.bz2
      sha256: >-
        ${{ {"4.1.6": "f740994485516deb63b5311af122c265179f5328a0d857a567b85db00b11e415",
        "5.0.11": "e668a3c4acd50c41dc204c8a6dd98a611e0f26af89cf677577fa9be8a2698003"}[openmpi] }}
      target_directory: ompi

build:
  number: 0
  skip: not linux
  script:
    - mkdir objects && cd objects
    # The copy of the source has new times, which would make it run autotools.
    - touch ../vbuf/aclocal.m4 ../vbuf/configure ../vbuf/Makefile.in
    - ../vbuf/configure --prefix="$PREFIX" --with-ompi="$PREFIX" --with-ompi-source="$SRC_DIR/ompi"
    - make -j"$CPU_COUNT" install

requirements:
  build:
    - ${{ compiler("c") }}
    - ${{ stdlib("c") }}
    - make
    - pkg-config
  host:
    - openmpi
    - rdma-core
    - libhwloc
    - jansson
    # hwloc.pc names it.
    - libxml2-devel
  run:
    # A component fits one release series.
    - ${{ pin_compatible("openmpi", lower_bound="x.x.x", upper_bound="x.x") }}

tests:
  - files:
      source:
        - vbuf/scripts/two_ranks.c
    requirements:
      run:
        - ${{ compiler("c") }}
    script:
      - vbufctl --version | grep -F "vbufctl ${{ version }}"
      - mpicc -o two_ranks vbuf/scripts/two_ranks.c
      - export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
      - mpirun -np 2 --host localhost:2 --bind-to none --mca pml vbuf --mca btl vbuf,self ./two_ranks

about:
  summary: RDMA and shared-memory transport for Open MPI
