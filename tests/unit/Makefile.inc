check_PROGRAMS += tests/unit/unit
TESTS += tests/unit/unit
tests_unit_unit_SOURCES = \
	tests/unit/cache_test.cc tests/unit/config_test.cc tests/unit/device_choice_test.cc \
	tests/unit/handles_test.cc tests/unit/lock_test.cc tests/unit/match_test.cc \
	tests/unit/pool_test.cc tests/unit/ports_test.cc tests/unit/seeds.h tests/unit/shim.c \
	tests/unit/shim.h tests/unit/shim_link.c tests/unit/shim_match.c tests/unit/watch_test.cc \
	tests/unit/pages_test.cc tests/unit/shim_pages.c tests/unit/watch_advice_test.cc \
	tests/unit/copy_test.cc tests/unit/shim_copy.c
tests_unit_unit_CPPFLAGS = $(AM_CPPFLAGS) \
	-DTWO_SOCKETS_XML='"$(abs_top_srcdir)/tests/unit/two_sockets.xml"'
tests_unit_unit_LDADD = libvbuf.la $(VERBS_LIBS) $(HWLOC_LIBS) -lgtest_main -lgtest
tests_unit_unit_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=vbuf_verbs_open,--wrap=sysconf
