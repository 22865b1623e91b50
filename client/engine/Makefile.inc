# The hot path crosses these files, so the compiler is let see them as one.
noinst_LTLIBRARIES += client/engine/libengine.la
client_engine_libengine_la_CFLAGS = $(AM_CFLAGS) -fvisibility=hidden $(LTO_CFLAGS)
client_engine_libengine_la_SOURCES = \
	client/engine/completer.c \
	client/engine/congestion.c \
	client/engine/congestion.h \
	client/engine/copy.c \
	client/engine/copy.h \
	client/engine/cq.c \
	client/engine/cq.h \
	client/engine/cuts.h \
	client/engine/datagram.c \
	client/engine/deliver.c \
	client/engine/doorbell.c \
	client/engine/engine.c \
	client/engine/engine.h \
	client/engine/event_queue.c \
	client/engine/event_queue.h \
	client/engine/execute.c \
	client/engine/link.c \
	client/engine/link.h \
	client/engine/lock.h \
	client/engine/outcome.c \
	client/engine/paging.c \
	client/engine/paging.h \
	client/engine/multicast.c \
	client/engine/multicast.h \
	client/engine/pieces.h \
	client/engine/post.c \
	client/engine/progress.c \
	client/engine/qp.c \
	client/engine/qp.h \
	client/engine/receive.c \
	client/engine/recovery.c \
	client/engine/recovery.h \
	client/engine/region.c \
	client/engine/region.h \
	client/engine/reply.c \
	client/engine/requester.c \
	client/engine/responder.c \
	client/engine/responder.h \
	client/engine/ring.c \
	client/engine/ring.h \
	client/engine/route.c \
	client/engine/route.h \
	client/engine/srd.h \
	client/engine/srq.c \
	client/engine/srq.h \
	client/engine/syscall.h \
	client/engine/timer.c \
	client/engine/timer.h \
	client/engine/wire.c \
	client/engine/wire.h \
	client/engine/wire_receive.c \
	client/engine/wire_send.c \
	client/engine/window.c \
	client/engine/window.h
