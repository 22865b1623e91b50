#include "client/engine/region.h"

#include "client/engine/copy.h"

int region_add(struct engine *engine, struct region *region)
{
	return idmap_add(&engine->regions, region->key >> KEY_TAG_BITS, region);
}

void region_remove(struct engine *engine, struct region *region)
{
	idmap_remove(&engine->regions, region->key >> KEY_TAG_BITS);
}

/* Gathers into `to`, or else scatters `from`. */
static inline bool sge_copy(const struct engine *engine, const struct sge_list *list,
			    uint32_t offset, char *to, const char *from, uint32_t length)
{
	uint32_t access = to ? 0 : IBV_ACCESS_LOCAL_WRITE;
	uint32_t done = 0;

	for (uint32_t i = 0; i < list->count && done < length; i++) {
		const struct ibv_sge *sge = &list->sges[i];
		uint32_t part;
		char *memory;

		if (offset >= sge->length) {
			offset -= sge->length;
			continue;
		}
		part = MIN(sge->length - offset, length - done);
		memory = region_range(region_find(engine, sge->lkey, list->pdn, access),
				      sge->addr + offset, part);
		if (unlikely(!memory))
			return false;
		if (to)
			copy_payload(to + done, memory, part);
		else
			copy_in_order(memory, from + done, part);
		done += part;
		offset = 0;
	}
	return done == length;
}

bool sge_gather(const struct engine *engine, const struct sge_list *list, uint32_t offset, char *to,
		uint32_t length)
{
	return sge_copy(engine, list, offset, to, NULL, length);
}

bool sge_scatter(const struct engine *engine, const struct sge_list *list, uint32_t offset,
		 const char *from, uint32_t length)
{
	return sge_copy(engine, list, offset, NULL, from, length);
}
