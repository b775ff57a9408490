# Built by packaging/build, which defines vbuf_version.
# For another Open MPI than the distribution's: --define 'ompi_prefix DIR' --define 'ompi_package NAME'
%{!?ompi_prefix: %global ompi_prefix %{_libdir}/openmpi}
%{!?ompi_package: %global ompi_package openmpi}

# Open MPI's libraries are outside the linker's path, and its package provides them under other
# names than the dependency generator finds.
%global __requires_exclude ^lib(mpi|open-pal|open-rte)\\.so
%global __provides_exclude ^mca_(btl|pml|allocator)_vbuf\\.so
%global __brp_check_rpaths %{nil}

Name:           openmpi-btl-vbuf
Version:        %{vbuf_version}
Release:        1%{?dist}
Summary:        RDMA and shared-memory transport for Open MPI
License:        Unspecified
Source0:        vbuf-%{version}.tar.gz
BuildRequires:  gcc make pkgconfig hwloc-devel rdma-core-devel pmix-devel %{ompi_package}-devel
BuildRequires:  jansson-devel valgrind-devel
Requires:       %{ompi_package}

%description
vbuf carries Open MPI's messages over InfiniBand, RoCE, iWARP and shared memory.
Installing it changes no job: "vbufctl enable" makes it the default.

%prep
%setup -q -c -T
tar -xf %{SOURCE0} --strip-components=1

%build
# Without --prefix, the component goes into Open MPI's own folder.
./configure --with-ompi=%{ompi_prefix} --bindir=%{_bindir} --libexecdir=%{_libexecdir} \
    --datarootdir=%{_datadir} CFLAGS="%{optflags}" LDFLAGS="%{?build_ldflags}"
%make_build

%install
%make_install
find %{buildroot} -name '*.la' -delete
find %{buildroot} \( -name mca_btl_vbuf.so -o -name mca_pml_vbuf.so \) -printf '/%%P\n' >component.list

%preun
# A parameter file that names a missing component would stop every job. An upgrade keeps it.
if [ "$1" = 0 ]; then
    %{_bindir}/vbufctl disable --uninstalling ||
        echo "Delete vbufctl's block from openmpi-mca-params.conf by hand." >&2
fi

%files -f component.list
%doc NEWS.md docs
%{_bindir}/vbufctl
%{_libexecdir}/vbuf
%{_mandir}/man1/vbufctl.1*
