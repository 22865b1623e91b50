bin_PROGRAMS += client/ctl/usnicctl
client_ctl_usnicctl_CPPFLAGS = $(AM_CPPFLAGS) $(JSON_C_CFLAGS) \
	-DBINDIR='"$(bindir)"' -DSBINDIR='"$(sbindir)"' -DLIBDIR='"$(libdir)"'
client_ctl_usnicctl_LDADD = client/lib/libcontrol.la $(JSON_C_LIBS)
client_ctl_usnicctl_SOURCES = \
	client/ctl/change.c \
	client/ctl/change.h \
	client/ctl/child.c \
	client/ctl/child.h \
	client/ctl/command.c \
	client/ctl/command.h \
	client/ctl/environment.c \
	client/ctl/environment.h \
	client/ctl/installation.c \
	client/ctl/installation.h \
	client/ctl/launch.c \
	client/ctl/launch.h \
	client/ctl/main.c \
	client/ctl/output.h \
	client/ctl/output_json.c \
	client/ctl/output_text.c \
	client/ctl/run.c \
	client/ctl/run.h \
	client/ctl/show.c \
	client/ctl/show.h \
	client/ctl/value.c \
	client/ctl/value.h
