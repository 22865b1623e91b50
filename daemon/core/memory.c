#include "daemon/core/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

int sealed_memfd_create(const char *name, uint64_t size, int seals, int *ret_fd,
			struct stat *ret_status, struct refusal *refusal)
{
	int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (fd < 0 || ftruncate(fd, (off_t)size) < 0 ||
	    fcntl(fd, F_ADD_SEALS, seals | F_SEAL_SHRINK | F_SEAL_SEAL) < 0 ||
	    fstat(fd, ret_status) < 0) {
		int error = refuse(refusal, -errno, "the daemon cannot make shared memory: %m");

		close_fd(&fd);
		return error;
	}
	*ret_fd = fd;
	return 0;
}

int memory_init(struct memory *memory, struct stat *ret_status, struct refusal *refusal)
{
	*memory = (struct memory){ .fd = -1, .size = QUEUE_FIRST_SEGMENT };
	return sealed_memfd_create("usnic-queues", memory->size, 0, &memory->fd, ret_status,
				   refusal);
}

void memory_done(struct memory *memory)
{
	memory_wipe_returned(memory);
	close_fd(&memory->fd);
	for (size_t order = 0; order < ARRAY_SIZE(memory->free_regions); order++) {
		struct region *region;

		while ((region = SLIST_FIRST(&memory->free_regions[order]))) {
			SLIST_REMOVE_HEAD(&memory->free_regions[order], next_free);
			free(region);
		}
	}
}

/* To the end of a segment, so that all of the client's mapping is backed. */
static int grow(struct memory *memory, uint64_t end, struct refusal *refusal)
{
	uint64_t size = round_up_power_of_two(end);

	if (size <= memory->size)
		return 0;
	if (size > UINT64_C(1) << QUEUE_MEMORY_ORDER)
		return refuse(refusal, -ENOMEM, "the context's queue memory is full");
	/* EPERM is the seal's answer when the client has made the file longer still. */
	if (ftruncate(memory->fd, (off_t)size) < 0 && errno != EPERM)
		return refuse(refusal, -errno, "the daemon cannot grow the queue memory: %m");
	memory->size = size;
	return 0;
}

/* What alignment skips is never touched, and so costs only addresses. */
static int carve(struct memory *memory, uint32_t order, struct region **ret_region,
		 struct refusal *refusal)
{
	struct region *region = malloc(sizeof(*region));
	int error;

	if (!region)
		return refuse(refusal, -ENOMEM, "there is no memory for a queue");
	region->order = order;
	region->offset = ALIGN_UP(memory->end, region_size(region));
	error = grow(memory, region->offset + region_size(region), refusal);
	if (error) {
		free(region);
		return error;
	}
	memory->end = region->offset + region_size(region);
	*ret_region = region;
	return 0;
}

int region_take(struct memory *memory, uint64_t size, struct region **ret_region,
		struct refusal *refusal)
{
	uint32_t order;
	int error;

	if (size > UINT64_C(1) << QUEUE_MEMORY_ORDER)
		return refuse(refusal, -ENOMEM, "the context's queue memory is full");
	size = round_up_power_of_two(MAX(size, (uint64_t)QUEUE_REGION_MIN));
	order = __builtin_ctzll(size);
	error = quota_charge(memory->tenant, QUOTA_MEMORY, size, refusal);
	if (error)
		return error;
	memory_wipe_returned(memory);
	if (SLIST_EMPTY(&memory->free_regions[order])) {
		error = carve(memory, order, ret_region, refusal);
		if (error) {
			quota_refund(memory->tenant, QUOTA_MEMORY, size);
			return error;
		}
	} else {
		*ret_region = SLIST_FIRST(&memory->free_regions[order]);
		SLIST_REMOVE_HEAD(&memory->free_regions[order], next_free);
	}
	memory->used += size;
	return 0;
}

void region_return(struct memory *memory, struct region *region)
{
	if (!region)
		return;
	memory->used -= region_size(region);
	quota_refund(memory->tenant, QUOTA_MEMORY, region_size(region));
	if (memory->closing || memory->fd < 0)
		free(region);
	else
		SLIST_INSERT_HEAD(&memory->returned, region, next_free);
}

void memory_wipe_returned(struct memory *memory)
{
	struct region *region;

	while ((region = SLIST_FIRST(&memory->returned))) {
		SLIST_REMOVE_HEAD(&memory->returned, next_free);
		/* A region that cannot be zeroed is never handed out again. */
		if (fallocate(memory->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
			      (off_t)region->offset, (off_t)region_size(region)) < 0)
			free(region);
		else
			SLIST_INSERT_HEAD(&memory->free_regions[region->order], region, next_free);
	}
}

/* Not through a mapping: that would allocate the holes it reads. */
void region_read(const struct memory *memory, const struct region *region, uint64_t offset,
		 void *data, size_t size)
{
	if (pread(memory->fd, data, size, (off_t)(region->offset + offset)) != (ssize_t)size)
		memset(data, 0, size);
}
