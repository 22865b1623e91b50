#include "client/engine/ring.h"

void ring_init(struct ring *ring, struct link_half *ours, const struct link_half *theirs)
{
	*ring = (struct ring){
		.ours = ours,
		.theirs = theirs,
		.write_size = LINK_SLOTS_MIN,
		.write_limit = LINK_SLOTS_MIN,
		.data_size = LINK_DATA_MIN,
		.data_head = LINK_DATA_MIN,
		.data_tail = LINK_DATA_MIN,
		.read_size = LINK_SLOTS_MIN,
		.next_slot = &theirs->slots[ring_position(0, LINK_SLOTS_MIN)],
	};
}

/* Called when at most one slot is known to be free. Returns its stamp, or 0 if there is none. */
uint32_t ring_find_slot(struct ring *ring)
{
	uint32_t unread = ring->written - ring_peer_read(ring);
	uint32_t in_this_ring = ring->written - ring->write_base;
	uint32_t used = MIN(MIN(unread, in_this_ring), ring->write_size);

	/* Keeps the base close, so that the counts may wrap. */
	ring->write_base = ring->written - used;
	ring->write_limit = ring->write_base + ring->write_size;
	if (used == ring->write_size - 1 && ring->write_size < LINK_SLOTS_MAX)
		return ring_stamp(ring->written) | LINK_STAMP_GROW;
	return used < ring->write_size ? ring_stamp(ring->written) : 0;
}

/* Where length bytes fit, or 0. The head never catches up with the tail: equal means empty. */
static uint32_t place(const struct ring *ring, uint32_t length)
{
	if (ring->data_head < ring->data_tail)
		return ring->data_head + length < ring->data_tail ? ring->data_head : 0;
	if (ring->data_head + length <= 2 * ring->data_size)
		return ring->data_head;
	return ring->data_size + length < ring->data_tail ? ring->data_size : 0;
}

static void refresh_data_tail(struct ring *ring)
{
	uint32_t tail =
		atomic_load_explicit(&ring->theirs->control.data_read, memory_order_acquire);

	/* Whatever else it says: so there is always room once all slots are read. */
	if (ring_peer_read(ring) == ring->written)
		tail = ring->data_head;
	/* Anywhere else, the reader is still in a smaller ring. */
	if (tail > ring->data_size && tail <= 2 * ring->data_size)
		ring->data_tail = tail;
}

bool ring_find_data(struct ring *ring, uint32_t length, struct ring_space *space)
{
	uint32_t offset;

	length = ALIGN_UP(length, LINK_STRIDE);
	offset = place(ring, length);
	if (!offset) {
		refresh_data_tail(ring);
		offset = place(ring, length);
	}
	while (!offset && ring->data_size < LINK_DATA_MAX) {
		ring->data_size *= 2;
		ring->data_head = ring->data_size;
		ring->data_tail = ring->data_size;
		offset = place(ring, length);
	}
	space->payload = ring->ours->data + offset;
	space->data_end = offset + length;
	return offset != 0;
}
