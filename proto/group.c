#include "proto/group.h"

static const uint32_t strides[GROUP_RING_POOLS] = {
	[USNIC_POOL_WQ] = sizeof(struct group_send),
	[USNIC_POOL_RQ] = sizeof(struct group_recv),
	[USNIC_POOL_CQ] = sizeof(struct group_completion),
};

void group_shape_grant(struct group_shape *shape)
{
	shape->wq_size = round_up_power_of_two(MAX(shape->wq_size, 1U));
	shape->rq_size = round_up_power_of_two(MAX(shape->rq_size, 1U));
}

/* A ring's place among all of the group's. */
static uint32_t position_of(const struct group_shape *shape, enum usnic_pool pool, uint32_t index)
{
	for (unsigned int earlier = 0; earlier < pool; earlier++)
		index += shape->counts[earlier];
	return index;
}

uint32_t group_cq_of(const struct group_shape *shape, enum usnic_pool pool, uint32_t index)
{
	return position_of(shape, pool, index) % shape->counts[USNIC_POOL_CQ];
}

static uint32_t work_size(const struct group_shape *shape, enum usnic_pool pool)
{
	return pool == USNIC_POOL_WQ ? shape->wq_size : shape->rq_size;
}

static uint32_t cq_size(const struct group_shape *shape, uint32_t cq)
{
	uint32_t size = 0;

	for (enum usnic_pool pool = USNIC_POOL_WQ; pool <= USNIC_POOL_RQ; pool++)
		for (uint32_t i = 0; i < shape->counts[pool]; i++)
			if (group_cq_of(shape, pool, i) == cq)
				size += work_size(shape, pool);
	return round_up_power_of_two(MAX(size, 1U));
}

static uint32_t header_offset(uint32_t position)
{
	return sizeof(struct qp_header) + position * sizeof(struct group_ring_header);
}

struct group_ring group_ring_of(const struct group_shape *granted, enum usnic_pool pool,
				uint32_t index)
{
	struct ring_layout layout = {
		.offset = header_offset(position_of(granted, USNIC_POOL_INTR, 0)),
	};

	for (enum usnic_pool kind = USNIC_POOL_WQ; kind <= pool; kind++) {
		for (uint32_t i = 0; i < (kind == pool ? index + 1 : granted->counts[kind]); i++) {
			layout.offset = ALIGN_UP(ring_end(&layout), CACHE_LINE);
			layout.size = kind == USNIC_POOL_CQ ? cq_size(granted, i)
							    : work_size(granted, kind);
			layout.entries = MAX(layout.size, (uint32_t)RING_ENTRIES_MIN);
			layout.stride = strides[kind];
		}
	}
	return (struct group_ring){ header_offset(position_of(granted, pool, index)), layout };
}

uint64_t group_region_size(const struct group_shape *granted)
{
	struct group_ring last =
		group_ring_of(granted, USNIC_POOL_CQ, granted->counts[USNIC_POOL_CQ] - 1);

	return ring_end(&last.layout);
}
