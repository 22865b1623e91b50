/* sge_gather() and sge_scatter(), with a short cut for the usual list, which has one piece. */
#ifndef CLIENT_ENGINE_PIECES_H
#define CLIENT_ENGINE_PIECES_H

#include "client/engine/region.h"

static inline bool first_piece_holds(const struct sge_list *list, uint32_t offset, uint32_t length)
{
	return likely(length && list->count && (uint64_t)offset + length <= list->sges->length);
}

__attribute__((always_inline)) static inline bool pieces_gather(const struct engine *engine,
								struct sge_list list,
								uint32_t offset, char *to,
								uint32_t length)
{
	const struct region *region;
	const char *memory;

	if (!first_piece_holds(&list, offset, length))
		return !length || sge_gather(engine, &list, offset, to, length);
	region = region_find(engine, list.sges->lkey, list.pdn, 0);
	memory = region_range(region, list.sges->addr + offset, length);
	return likely(memory) && region_read(region, to, memory, length);
}

/* Where those bytes can be read in place, until the lock is released; NULL if they cannot. */
static inline const char *pieces_locate(const struct engine *engine, struct sge_list list,
					uint32_t offset, uint32_t length)
{
	const struct region *region;

	if (!first_piece_holds(&list, offset, length))
		return NULL;
	region = region_find(engine, list.sges->lkey, list.pdn, 0);
	if (!region || !region_is_plain(region))
		return NULL;
	return region_range(region, list.sges->addr + offset, length);
}

__attribute__((always_inline)) static inline bool pieces_scatter(const struct engine *engine,
								 struct sge_list list,
								 uint32_t offset, const char *from,
								 uint32_t length)
{
	const struct region *region;
	char *memory;

	if (!first_piece_holds(&list, offset, length))
		return sge_scatter(engine, &list, offset, from, length);
	region = region_find(engine, list.sges->lkey, list.pdn, IBV_ACCESS_LOCAL_WRITE);
	memory = region_range(region, list.sges->addr + offset, length);
	return likely(memory) && region_write(region, memory, from, length);
}

#endif
