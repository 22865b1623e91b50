/* Memory windows in queue memory: the request that binds one, and the binding for dumps. */
#ifndef PROTO_WINDOW_H
#define PROTO_WINDOW_H

#include <stdatomic.h>
#include <stdint.h>

/* The part of a send entry that describes IBV_WR_BIND_MW. */
struct wqe_bind {
	uint64_t address;
	uint64_t length;
	/* The window's key from now on. Its index says which window. */
	uint32_t key;
	/* 0, which is never a key, if the request names no region. */
	uint32_t region_key;
	uint32_t access;
};

/*
 * Written by the client alone. It counts only if the key has the window's index, so a slot needs
 * no wiping between windows.
 */
struct window_slot {
	/* Odd while the rest is changing. */
	_Alignas(64) _Atomic uint32_t version;
	uint32_t key;
	/* The rest is 0 unless the window is bound. */
	uint32_t mrn;
	/* Of a type 2 window, the QP that bound it. */
	uint32_t qpn;
	uint64_t address;
	uint64_t length;
	uint32_t access;
};

#endif
