# Link one of these convenience libraries, not several: each contains those that it stands on.
noinst_LTLIBRARIES += client/lib/libcontrol.la
client_lib_libcontrol_la_LIBADD = proto/libproto.la
client_lib_libcontrol_la_SOURCES = \
	client/lib/control.c \
	client/lib/control.h
