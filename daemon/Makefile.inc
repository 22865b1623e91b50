# The core is a library of its own, so that the unit tests can link it.
noinst_LTLIBRARIES += daemon/core/libcore.la
daemon_core_libcore_la_LIBADD = proto/libproto.la
daemon_core_libcore_la_SOURCES = \
	daemon/core/admin.c \
	daemon/core/admin.h \
	daemon/core/account.c \
	daemon/core/account.h \
	daemon/core/ah.c \
	daemon/core/ah.h \
	daemon/core/context.c \
	daemon/core/context.h \
	daemon/core/core.c \
	daemon/core/core.h \
	daemon/core/cq.c \
	daemon/core/cq.h \
	daemon/core/describe.c \
	daemon/core/describe.h \
	daemon/core/device.c \
	daemon/core/device.h \
	daemon/core/dump.c \
	daemon/core/dump.h \
	daemon/core/event.c \
	daemon/core/event.h \
	daemon/core/flow.c \
	daemon/core/flow.h \
	daemon/core/gids.c \
	daemon/core/gids.h \
	daemon/core/key.c \
	daemon/core/key.h \
	daemon/core/ledger.c \
	daemon/core/ledger.h \
	daemon/core/link.c \
	daemon/core/link.h \
	daemon/core/memory.c \
	daemon/core/memory.h \
	daemon/core/mr.c \
	daemon/core/mr.h \
	daemon/core/mw.c \
	daemon/core/mw.h \
	daemon/core/multicast.c \
	daemon/core/multicast.h \
	daemon/core/notice.c \
	daemon/core/notice.h \
	daemon/core/number.c \
	daemon/core/number.h \
	daemon/core/pd.c \
	daemon/core/pd.h \
	daemon/core/policy.c \
	daemon/core/policy.h \
	daemon/core/pool.c \
	daemon/core/pool.h \
	daemon/core/qp.c \
	daemon/core/qp.h \
	daemon/core/qp_modify.c \
	daemon/core/quota.c \
	daemon/core/quota.h \
	daemon/core/restrack.c \
	daemon/core/restrack.h \
	daemon/core/settings.c \
	daemon/core/settings.h \
	daemon/core/snapshot.c \
	daemon/core/snapshot.h \
	daemon/core/srq.c \
	daemon/core/srq.h \
	daemon/core/stat.c \
	daemon/core/stat.h \
	daemon/core/vf.c \
	daemon/core/vf.h \
	daemon/core/xrcd.c \
	daemon/core/xrcd.h

sbin_PROGRAMS += daemon/usnicd
daemon_usnicd_CPPFLAGS = $(AM_CPPFLAGS) -DSYSCONFDIR='"$(sysconfdir)"' $(LIBEVENT_CFLAGS) $(LIBSYSTEMD_CFLAGS)
daemon_usnicd_LDADD = daemon/core/libcore.la $(LIBEVENT_LIBS) $(LIBSYSTEMD_LIBS)
daemon_usnicd_SOURCES = \
	daemon/api/channel.c \
	daemon/api/channel.h \
	daemon/api/commands.c \
	daemon/api/commands.h \
	daemon/api/connection.c \
	daemon/api/connection.h \
	daemon/api/dispatch.c \
	daemon/api/dispatch.h \
	daemon/api/genl.c \
	daemon/api/genl.h \
	daemon/api/genl_senders.c \
	daemon/api/genl_senders.h \
	daemon/api/http.c \
	daemon/api/http.h \
	daemon/api/inbound.c \
	daemon/api/inbound.h \
	daemon/api/monitor.c \
	daemon/api/monitor.h \
	daemon/api/nlctrl.c \
	daemon/api/nlctrl.h \
	daemon/api/nlctrl_policy.c \
	daemon/api/nlctrl_policy.h \
	daemon/api/reply.c \
	daemon/api/reply.h \
	daemon/api/server.c \
	daemon/api/server.h \
	daemon/api/watch.c \
	daemon/api/watch.h \
	daemon/daemon.h \
	daemon/config.h \
	daemon/instance.c \
	daemon/instance.h \
	daemon/log.c \
	daemon/log.h \
	daemon/main.c \
	daemon/metrics.c \
	daemon/metrics.h \
	daemon/options.c \
	daemon/options.h \
	daemon/services.c \
	daemon/supervisor.c \
	daemon/supervisor.h
