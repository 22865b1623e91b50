#include "daemon/core/pool.h"

#include <errno.h>

#include "common/util.h"

int chunk_take(struct pool *pool, uint32_t count, struct qp *owner, struct chunk *ret_chunk)
{
	struct chunk chunk = { 0 };
	uint16_t *tail = &chunk.first;

	if (!owner || count > (uint32_t)(pool->size - pool->used))
		return -EINVAL;
	for (; chunk.count < count; pool->search_start++) {
		struct slot *slot = &pool->slots[pool->search_start];

		if (slot->owner)
			continue;
		slot->owner = owner;
		*tail = pool->search_start;
		tail = &slot->next;
		chunk.count++;
	}
	pool->used += chunk.count;
	*ret_chunk = chunk;
	return 0;
}

void chunk_return(struct pool *pool, struct chunk *chunk)
{
	if (chunk->count)
		pool->search_start = MIN(pool->search_start, chunk->first);
	pool->used -= chunk->count;
	for (; chunk->count; chunk->count--) {
		struct slot *slot = &pool->slots[chunk->first];

		chunk->first = slot->next;
		*slot = (struct slot){ 0 };
	}
}

uint16_t chunk_slot(const struct pool *pool, struct chunk chunk, uint32_t position)
{
	uint16_t index = chunk.first;

	while (position--)
		index = pool->slots[index].next;
	return index;
}
