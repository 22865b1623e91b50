#include "proto/queue.h"

static uint32_t granted_size(uint32_t size)
{
	return size ? round_up_power_of_two(size) : 0;
}

static struct ring_layout ring_layout_of(uint32_t size, uint32_t stride, uint32_t offset)
{
	size = granted_size(size);
	return (struct ring_layout){
		.size = size,
		.entries = size ? MAX(size, (uint32_t)RING_ENTRIES_MIN) : 0,
		.stride = stride,
		.offset = offset,
	};
}

/* The bytes after a send's header, which hold either its pieces or its inline data. */
static uint32_t send_room(const struct ibv_qp_cap *capacity)
{
	uint32_t pieces = capacity->max_send_sge * sizeof(struct ibv_sge);

	return ALIGN_UP(MAX(pieces, capacity->max_inline_data), CACHE_LINE);
}

static uint32_t recv_stride(uint32_t max_sge)
{
	return sizeof(struct recv_wqe) + max_sge * sizeof(struct ibv_sge);
}

void qp_capacity_grant(struct ibv_qp_cap *capacity)
{
	capacity->max_send_wr = granted_size(capacity->max_send_wr);
	capacity->max_recv_wr = granted_size(capacity->max_recv_wr);
	capacity->max_send_sge = MAX(capacity->max_send_sge, 1U);
	capacity->max_recv_sge = MAX(capacity->max_recv_sge, 1U);
	capacity->max_inline_data = send_room(capacity);
}

struct qp_layout qp_layout_of(const struct ibv_qp_cap *granted)
{
	uint32_t send_stride = sizeof(struct send_wqe) + send_room(granted);
	struct qp_layout layout;

	layout.sq = ring_layout_of(granted->max_send_wr, send_stride, sizeof(struct qp_header));
	layout.rq = ring_layout_of(granted->max_recv_wr, recv_stride(granted->max_recv_sge),
				   ring_end(&layout.sq));
	return layout;
}

struct ring_layout cq_layout_of(uint32_t size)
{
	return ring_layout_of(size, sizeof(struct cq_entry), sizeof(struct cq_header));
}

struct ring_layout srq_layout_of(uint32_t size, uint32_t max_sge)
{
	return ring_layout_of(size, recv_stride(max_sge), sizeof(struct srq_header));
}
