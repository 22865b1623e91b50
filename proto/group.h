/*
 * The queue memory of a usNIC group: one region, under the rules of proto/queue.h.
 *
 * It begins with a struct qp_header, for the counters and the error word; the indices in that are
 * not used. Then come a struct group_ring_header for each WQ, RQ and CQ, and then their rings. An
 * entry begins with a struct send_wqe, recv_wqe or cq_entry.
 */
#ifndef PROTO_GROUP_H
#define PROTO_GROUP_H

#include <usnic/netlink.h>

#include "proto/queue.h"

enum {
	/* The pools whose slots are rings. */
	GROUP_RING_POOLS = USNIC_POOL_INTR,
};

struct group_shape {
	/* By enum usnic_pool; within the USNIC_GROUP_*_MAX limits, and with at least one CQ. */
	uint32_t counts[USNIC_POOL_COUNT];
	/* At most DEVICE_WR_MAX. A CQ's size follows from those of the queues that it serves. */
	uint32_t wq_size;
	uint32_t rq_size;
};

struct group_ring_header {
	_Alignas(CACHE_LINE) struct ring_indices ring;
	/* Of a WQ or RQ: requests before this index have been polled, and freed their entries. */
	_Atomic uint32_t released;
	/* Of a CQ: enum cq_arm_state. */
	uint32_t armed;
};

struct group_send {
	/* As struct send_wqe, with the destination in its `datagram`. */
	_Alignas(struct send_wqe) char wqe[sizeof(struct send_wqe)];
	/* The engine's own pointer. */
	const void *data;
	uint32_t flow_number;
};

struct group_recv {
	_Alignas(struct recv_wqe) char wqe[sizeof(struct recv_wqe)];
	void *data;
};

struct group_completion {
	/* Its source_qpn is the peer's number. */
	struct cq_entry entry;
	union ibv_gid peer;
	/* 0 or a negative errno, which says more than the entry's status. */
	int32_t error;
	uint32_t full_length;
	uint32_t flow_number;
	uint32_t queue;
};

/* Both offsets are from the start of the region. */
struct group_ring {
	uint32_t header_offset;
	struct ring_layout layout;
};

/* Rounds the sizes up to what is granted. */
void group_shape_grant(struct group_shape *shape);
/* The CQ on which a WQ or an RQ completes. */
uint32_t group_cq_of(const struct group_shape *shape, enum usnic_pool pool, uint32_t index);
struct group_ring group_ring_of(const struct group_shape *granted, enum usnic_pool pool,
				uint32_t index);
/* The bytes that the region needs. */
uint64_t group_region_size(const struct group_shape *granted);

#endif
