#include "tests/unit/bottleneck.h"

#include <stdlib.h>

static struct host *make_host(void)
{
	struct host *host = host_create();

	host_attach_link(host, HOST_MTU);
	host_connect_windowed(host, PSN_MASK - 10, WIRE_WINDOW_BYTES);
	return host;
}

struct bottleneck *bottleneck_create(uint32_t pair_count)
{
	struct bottleneck *wire = calloc(1, sizeof(*wire));

	if (!wire)
		abort();
	wire->packet_time = 100;
	wire->seed = 1;
	wire->pair_count = pair_count;
	for (uint32_t i = 0; i < pair_count; i++) {
		wire->clients[i] = make_host();
		wire->servers[i] = make_host();
	}
	return wire;
}

void bottleneck_destroy(struct bottleneck *wire)
{
	for (uint32_t i = 0; i < wire->pair_count; i++) {
		assert_guards_intact(wire->clients[i]);
		assert_guards_intact(wire->servers[i]);
		host_destroy(wire->clients[i]);
		host_destroy(wire->servers[i]);
	}
	free(wire);
}

static bool is_lost(struct bottleneck *wire)
{
	wire->sent++;
	return wire->cut || wire->sent == wire->doomed[0] || wire->sent == wire->doomed[1] ||
	       random_below(&wire->seed, 100) < wire->loss_percent;
}

static void enqueue(struct bottleneck *wire, struct lane *lane, struct host *from, struct host *to)
{
	struct transit transit = { .to = to };

	while (host_capture(from, &transit.packet, transit.payload)) {
		uint64_t start = MAX(lane->busy_until, virtual_now);
		uint64_t queued = (start - virtual_now) / wire->packet_time;

		if (is_lost(wire))
			continue;
		if (wire->drop_at && queued >= wire->drop_at) {
			wire->overflows++;
			continue;
		}
		/* A wire has no bit for it. */
		transit.packet.flags &= ~PACKET_BUSY;
		if (wire->mark_at && queued >= wire->mark_at)
			transit.packet.flags |= PACKET_CONGESTED;
		lane->busy_until = start + wire->packet_time;
		transit.arrival = lane->busy_until + WIRE_DELAY;
		assert_true(lane->tail - lane->head < TRANSITS_MAX);
		lane->transits[lane->tail++ % TRANSITS_MAX] = transit;
	}
}

static void deliver(struct lane *lane)
{
	for (; lane->head != lane->tail; lane->head++) {
		const struct transit *transit = &lane->transits[lane->head % TRANSITS_MAX];

		if (transit->arrival > virtual_now ||
		    !host_inject(transit->to, &transit->packet, transit->payload))
			return;
	}
}

void bottleneck_step(struct bottleneck *wire)
{
	/* No pair is always first in the queue. */
	uint32_t first = random_below(&wire->seed, wire->pair_count);

	deliver(&wire->lanes[0]);
	deliver(&wire->lanes[1]);
	for (uint32_t turn = 0; turn < wire->pair_count; turn++) {
		struct host *client = wire->clients[(first + turn) % wire->pair_count];
		struct host *server = wire->servers[(first + turn) % wire->pair_count];

		host_run(client);
		enqueue(wire, &wire->lanes[0], client, server);
		if (!wire->stalled)
			host_run(server);
		enqueue(wire, &wire->lanes[1], server, client);
	}
	virtual_now += WIRE_STEP;
}

void bottleneck_run_for(struct bottleneck *wire, uint64_t time)
{
	for (uint64_t end = virtual_now + time; virtual_now < end;)
		bottleneck_step(wire);
}
