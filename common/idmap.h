/*
 * A hash table from 32-bit numbers to pointers. The data path looks up a QP and a key for each
 * packet, so a look-up is inline and usually touches one cache line. All zero is an empty map.
 */
#ifndef COMMON_IDMAP_H
#define COMMON_IDMAP_H

#include <stddef.h>
#include <stdint.h>

struct idmap_entry {
	uint32_t id;
	/* NULL in a free entry. */
	void *value;
};

struct idmap {
	struct idmap_entry *entries;
	/* A power of two, at least twice count; or 0. */
	uint32_t capacity;
	uint32_t count;
};

static inline uint32_t idmap_home(const struct idmap *map, uint32_t id)
{
	return (uint32_t)((id * UINT64_C(0x9e3779b97f4a7c15)) >> 32) & (map->capacity - 1);
}

static inline void *idmap_get(const struct idmap *map, uint32_t id)
{
	if (!map->count)
		return NULL;
	for (uint32_t at = idmap_home(map, id);; at = (at + 1) & (map->capacity - 1))
		if (map->entries[at].id == id || !map->entries[at].value)
			return map->entries[at].value;
}

/* -EEXIST if the id is taken, or -ENOMEM. The value must not be NULL. */
int idmap_add(struct idmap *map, uint32_t id, void *value);
/* Gives an id that is in the map another value. */
void idmap_replace(struct idmap *map, uint32_t id, void *value);
/* Returns the value that the id had, or NULL. */
void *idmap_remove(struct idmap *map, uint32_t id);
/* The first value at or after *cursor, which moves past it; NULL at the end. */
void *idmap_next(const struct idmap *map, uint32_t *cursor);
void idmap_done(struct idmap *map);

/* Visits the values in no particular order. The body must not change the map. */
#define idmap_for_each(value, map)                                                                 \
	for (uint32_t cursor_##value = 0; ((value) = idmap_next((map), &cursor_##value));)

#endif
