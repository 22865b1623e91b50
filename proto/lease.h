/*
 * A lease lets the peer of an RC QP place small writes in one region by itself, through
 * /proc/PID/mem. Each side of a local link grants at most one at a time.
 *
 * The holder's pwritev() has the gate as the length of its last piece. Open, that adds nothing;
 * closed, it makes the kernel refuse the whole call. So closing the gate stops even a holder that
 * had made all of its checks, unless it is inside the kernel already.
 */
#ifndef PROTO_LEASE_H
#define PROTO_LEASE_H

#include "proto/link.h"

#define LEASE_GATE_OPEN UINT64_C(0)
#define LEASE_GATE_CLOSED UINT64_MAX

enum {
	/* On a local link alone. The packet names the holder's QP and the PSN of its next write. */
	OPCODE_LEASE = 0xfe,
	/* The smallest MTU, so that each write uses one PSN. */
	LEASE_WRITE_MAX = 256,
	/* No page is larger. */
	LEASE_PAGE = 64 << 10,
};

/* The payload of OPCODE_LEASE. */
struct lease_terms {
	uint32_t serial;
	/* The grantor's QP, and the key that the holder has just used there. */
	uint32_t qpn;
	uint32_t key;
	uint32_t reserved;
	uint64_t iova;
	uint64_t length;
	/* Addresses in the grantor: of the region, and of lease_page.challenge. */
	uint64_t base;
	uint64_t challenge;
};

/*
 * One side stores the gate and the other `writer`; each then makes a full fence and loads the
 * other's word. The gate opens again only once `writer` has been 0 while it was closed.
 */
struct lease_page {
	/* Written by the grantor. */
	_Atomic uint64_t gate;
	_Atomic uint32_t serial;

	/* The rest is written by the holder. The id of its thread that is placing a write, or 0. */
	_Alignas(LINK_STRIDE) _Atomic uint32_t writer;
	/* Set if it will never use a lease. */
	_Atomic uint32_t declined;
	/* What it has placed under all leases. */
	_Atomic uint64_t writes;
	_Atomic uint64_t bytes;
	/* A random number, which it expects to find in the grantor's address space. */
	_Atomic uint64_t challenge;
};

/* Where in a link's memory the page of the granting side is. The page before it is unused. */
static inline uint32_t lease_page_offset(unsigned int side)
{
	return LINK_MEMORY_SIZE - (2 * side + 1) * LEASE_PAGE;
}

_Static_assert(2 * sizeof(struct link_half) <= LINK_MEMORY_SIZE - 4 * LEASE_PAGE,
	       "the leases lie behind both halves");

#endif
