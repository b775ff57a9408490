"""The mpirun flags that select each transport."""
import shlex
from dataclasses import dataclass

from places import Place, setup

# The MCA components behind each peer; any one of them will do.
PEERS = {"vader": ["btl:vader", "btl:sm"], "ucx": ["pml:ucx"], "libfabric": ["mtl:ofi"],
         "tcp": ["btl:tcp"]}
LIMIT = "limit"  # no transport: the medium's own limit
PML, BTL = "vbuf-pml", "vbuf"  # the BTL runs under ob1
NAMES = [PML, BTL, *PEERS, LIMIT]

OB1 = "--mca pml ob1 --mca btl "
UCX = "--mca pml ucx --mca btl self --mca osc ucx,sm"
ANY_UCX = UCX + " --mca pml_ucx_tls any --mca pml_ucx_devices any"
OFI = "--mca pml cm --mca mtl ofi --mca btl self"
FLAGS = {
    "host": {
        PML: "--mca pml vbuf",
        BTL: OB1 + "vbuf,self",
        "vader": OB1 + "vader,self",
        "ucx": ANY_UCX + " -x UCX_TLS=sm,self",
        "libfabric": OFI + " --mca mtl_ofi_provider_include 'shm,tcp;ofi_rxm'",
        "tcp": OB1 + "tcp,self --mca btl_tcp_if_include lo",
        LIMIT: OB1 + "vader,self"},
    # Neither RDMA peer starts on Soft-RoCE unaided. Each has one rail, and so has the PML.
    "lab": {
        PML: "--mca pml vbuf --mca btl_vbuf_links verbs --mca btl_vbuf_if_include eth1",
        BTL: OB1 + "vbuf,self --mca btl_vbuf_links verbs",
        "ucx": ANY_UCX + " -x UCX_TLS=rc,self -x UCX_NET_DEVICES=rxe0:1"
                         " -x UCX_UD_VERBS_ETH_DGID_CHECK=n",
        "libfabric": OFI + " --mca mtl_ofi_provider_include 'verbs;ofi_rxm'"
                           " -x FI_UNIVERSE_SIZE=8 -x FI_VERBS_IFACE=eth1",
        LIMIT: ""},
    "hosts": {PML: "--mca pml vbuf", BTL: OB1 + "vbuf,self", "ucx": UCX, "libfabric": OFI,
              "tcp": OB1 + "tcp,vader,self", LIMIT: ""},
}
# Ratios are taken to the peers that use the same medium as vbuf. The others are only shown.
RIVALS = {"host": ["vader", "ucx"], "lab": ["ucx", "libfabric"], "hosts": ["ucx", "libfabric"]}


@dataclass(frozen=True)
class Transport:
    name: str
    flags: tuple[str, ...]
    is_vbuf: bool = False
    is_pml: bool = False


DEFAULT = Transport("default", ())  # whatever a plain mpirun chooses


def vbuf(place: Place, base: str, name: str, extra_flags: tuple[str, ...] = ()) -> Transport:
    path = ("--mca", "mca_base_component_path", place.component_path)
    return Transport(name, (*shlex.split(FLAGS[place.kind][base]), *path, *extra_flags),
                     is_vbuf=True, is_pml=base == PML)


def named(place: Place, name: str) -> Transport:
    if name in (PML, BTL):
        return vbuf(place, name, name)
    return Transport(name, tuple(shlex.split(FLAGS[place.kind][name])))


def missing_peers() -> list[str]:
    listing = setup('"$(dirname "$(command -v mpirun)")/ompi_info" --parsable')
    return [peer for peer, components in PEERS.items()
            if not any(f"mca:{component}:version" in listing for component in components)]
