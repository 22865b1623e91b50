#include "client/lib/memory.h"

#include <errno.h>
#include <sys/mman.h>

static uint64_t segment_start(unsigned int segment)
{
	return segment ? UINT64_C(1) << (segment - 1) : 0;
}

static uint64_t segment_size(unsigned int segment)
{
	return segment ? segment_start(segment) : QUEUE_FIRST_SEGMENT;
}

int queue_memory_map(struct queue_memory *memory, uint64_t offset, uint64_t size,
		     void **ret_address, struct refusal *refusal)
{
	unsigned int segment = offset < QUEUE_FIRST_SEGMENT ? 0 : 64 - __builtin_clzll(offset);
	uint64_t start = segment_start(segment);

	if (segment >= ARRAY_SIZE(memory->segments) ||
	    offset - start + size > segment_size(segment))
		return refuse(refusal, -EPROTO,
			      "the daemon handed out memory that cannot be mapped");
	if (!memory->segments[segment]) {
		void *address = mmap(NULL, segment_size(segment), PROT_READ | PROT_WRITE,
				     MAP_SHARED, memory->fd, (off_t)start);

		if (address == MAP_FAILED)
			return refuse(refusal, -errno, "cannot map the queues: %m");
		memory->segments[segment] = address;
	}
	*ret_address = memory->segments[segment] + (offset - start);
	return 0;
}

void queue_memory_disown(struct queue_memory *memory)
{
	for (unsigned int i = 0; i < ARRAY_SIZE(memory->segments); i++)
		if (memory->segments[i])
			(void)mmap(memory->segments[i], segment_size(i), PROT_READ | PROT_WRITE,
				   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
	close_fd(&memory->fd);
}

void queue_memory_done(struct queue_memory *memory)
{
	for (unsigned int i = 0; i < ARRAY_SIZE(memory->segments); i++)
		if (memory->segments[i])
			munmap(memory->segments[i], segment_size(i));
	close_fd(&memory->fd);
}
