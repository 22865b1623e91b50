#include "tests/unit/lossy_link.h"

enum {
	STEP_NS = 50000,
	FIRST_PSN = PSN_MASK - 2000
};

void lossy_join(struct lossy_link *link, struct host *a, struct host *b, uint32_t segment)
{
	link->directions[0] = (struct direction){ .from = a, .to = b };
	link->directions[1] = (struct direction){ .from = b, .to = a };
	for (int side = 0; side < 2; side++) {
		host_attach_link(link->directions[side].from, segment);
		if (link->window_bytes)
			host_connect_windowed(link->directions[side].from, FIRST_PSN,
					      link->window_bytes);
		else
			host_connect(link->directions[side].from, FIRST_PSN);
	}
}

static void carry(struct lossy_link *link, struct direction *direction)
{
	struct flight flight;

	while (host_capture(direction->from, &flight.packet, flight.payload)) {
		bool late = chance(link, link->weather.delay);

		if (chance(link, link->weather.drop))
			continue;
		if (direction->held_count < FLIGHTS_HELD_MAX &&
		    (late || chance(link, link->weather.duplicate)))
			direction->held[direction->held_count++] = flight;
		if (!late)
			(void)host_inject(direction->to, &flight.packet, flight.payload);
	}
	while (direction->held_count && chance(link, 30)) {
		struct flight *held =
			&direction->held[random_below(&link->seed, direction->held_count)];

		(void)host_inject(direction->to, &held->packet, held->payload);
		*held = direction->held[--direction->held_count];
	}
}

void lossy_step(struct lossy_link *link)
{
	for (int side = 0; side < 2; side++) {
		carry(link, &link->directions[side]);
		host_run(link->directions[side].to);
	}
	virtual_now += STEP_NS;
}

void lossy_finish(struct lossy_link *link)
{
	assert_in_range(link->directions[0].to->qp.header->rq_psn, 0, FIRST_PSN - 1);
	for (int side = 0; side < 2; side++) {
		assert_guards_intact(link->directions[side].from);
		host_destroy(link->directions[side].from);
	}
}
