"""The recipe for Spack 1.0 and later. It is used in place, since it reads a file of scripts/."""
from pathlib import Path
from typing import Any, List

from spack.package import depends_on, requires, resource, version  # type: ignore
from spack_repo.builtin.build_systems.autotools import AutotoolsPackage  # type: ignore

RELEASES = Path(__file__).resolve().parents[6] / "scripts/ompi-releases.sha256"
OMPI_CHECKSUMS = {line.split()[1][len("openmpi-"):-len(".tar.bz2")]: line.split()[0]
                  for line in RELEASES.read_text().splitlines()}


class Vbuf(AutotoolsPackage):  # type: ignore
    """RDMA and shared-memory transport for Open MPI. Select it with mpirun --mca pml vbuf."""

    # From `make dist`, in the current folder. It holds this file, which thus cannot hold its sum.
    url = f"file://{Path.cwd()}/btl_vbuf-0.3.0.tar.gz"
    manual_download = True

    version("0.3.0")

    requires("platform=linux")
    depends_on("c", type="build")
    depends_on("pkgconfig", type="build")
    depends_on("openmpi@" + ",".join(OMPI_CHECKSUMS))
    depends_on("rdma-core@28:")
    depends_on("hwloc@2:")
    depends_on("jansson@2.10:")

    # Spack's Open MPI has no internal headers, so they come from its source.
    for release, checksum in OMPI_CHECKSUMS.items():
        resource(name=f"openmpi-{release}", when=f"^openmpi@{release}", placement="ompi-source",
                 url="https://download.open-mpi.org/release/open-mpi/"
                     f"v{release.rsplit('.', 1)[0]}/openmpi-{release}.tar.bz2", sha256=checksum)

    def configure_args(self) -> List[str]:
        return [f"--with-ompi={self.spec['openmpi'].prefix}",
                f"--with-ompi-source={self.stage.source_path}/ompi-source",
                f"--with-component-dir={self.prefix.lib.openmpi}"]

    def setup_run_environment(self, env: Any) -> None:
        env.set("OMPI_MCA_opal_mca_base_component_path",
                f"{self.prefix.lib.openmpi}:SYSTEM_DEFAULT:USER_DEFAULT")
