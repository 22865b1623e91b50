# One non-recursive build: each folder adds its targets in its own Makefile.inc.
ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -include config.h -I$(top_srcdir) -I$(top_srcdir)/include $(LIBNL_CFLAGS) \
	$(LIBDEFLATE_CFLAGS)
AM_CFLAGS = -std=gnu11 -pthread -Wall -Wextra -Wshadow -Wmissing-prototypes $(WERROR) $(NO_LTO)

bin_PROGRAMS =
sbin_PROGRAMS =
check_PROGRAMS =
noinst_PROGRAMS =
lib_LTLIBRARIES =
noinst_LTLIBRARIES =
pkgdata_DATA =
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST = bootstrap docs

usnicincludedir = $(includedir)/usnic
usnicinclude_HEADERS = include/usnic/netlink.h include/usnic/usnic.h

include common/Makefile.inc
include proto/Makefile.inc
include daemon/Makefile.inc
include daemon/cm/Makefile.inc
include daemon/config/Makefile.inc
include daemon/net/Makefile.inc
include daemon/api/dbus/Makefile.inc
include client/lib/Makefile.inc
include client/engine/Makefile.inc
include client/verbs/Makefile.inc
include client/view/Makefile.inc
include client/ctl/Makefile.inc
include completion/Makefile.inc
include docs/man/Makefile.inc
include systemd/Makefile.inc
include debian/Makefile.inc
include tests/Makefile.inc

# Everything that is compiled, test programs too.
binaries: $(BUILT_SOURCES) $(LTLIBRARIES) $(PROGRAMS) $(check_LTLIBRARIES) $(check_PROGRAMS)

.PHONY: binaries
