/* Registered memory, and copies between it and packets. */
#ifndef CLIENT_ENGINE_REGION_H
#define CLIENT_ENGINE_REGION_H

#include "client/engine/engine.h"

/* What a key gives access to. */
struct region {
	uint32_t key;
	/* enum ibv_access_flags. */
	uint32_t access;
	uint32_t pdn;
	/* Work requests call the byte at base by the address iova. */
	uint64_t iova;
	uint64_t length;
	char *base;
};

int region_add(struct engine *engine, struct region *region);
/* Every access looks its key up afresh, so nothing touches the memory after this. */
void region_remove(struct engine *engine, struct region *region);

/* The region of that key and PD, if it gives all of the access; else NULL. */
static inline struct region *region_find(const struct engine *engine, uint32_t key, uint32_t pdn,
					 uint32_t access)
{
	struct region *region = idmap_get(&engine->regions, key >> KEY_TAG_BITS);

	if (unlikely(!region || region->key != key || region->pdn != pdn ||
		     (region->access & access) != access))
		return NULL;
	return region;
}

/* Where a range lies in memory; NULL if there is no region, or it does not hold all of it. */
static inline char *region_range(const struct region *region, uint64_t address, uint64_t length)
{
	if (unlikely(!region || address < region->iova || length > region->length ||
		     address - region->iova > region->length - length))
		return NULL;
	return region->base + (address - region->iova);
}

/* The pieces of one work request, and the PD whose keys they may use. */
struct sge_list {
	const struct ibv_sge *sges;
	uint32_t count;
	uint32_t pdn;
};

/* Both copy length bytes, starting offset bytes into the list; false on a bad key or range. */
bool sge_gather(const struct engine *engine, const struct sge_list *list, uint32_t offset, char *to,
		uint32_t length);
bool sge_scatter(const struct engine *engine, const struct sge_list *list, uint32_t offset,
		 const char *from, uint32_t length);

#endif
