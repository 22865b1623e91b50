#include "client/engine/srd_window.h"

#include "proto/srd.h"

/* In full packets. */
enum {
	WINDOW_MIN = 4,
	WINDOW_FIRST = 32,
	/* The other half of the span is for going on while a loss is repaired. */
	WINDOW_MAX = SRD_SPAN / 2,
	GROWTH_MAX = 8,
};

enum {
	/* The packets over which loss is measured, and as how many the time before a cut counts. */
	LOSS_MEMORY = 1024,
	LOSS_CREDIT = 128,
	/* One packet in so many: too much to grow on, and too much to bear. */
	LOSS_NOTABLE = 16,
	LOSS_HEAVY = 9,
};

/* What a cut leaves, in sixteenths. */
enum {
	KEEP_ALL = 16,
	KEEP_MILD = 13,
	KEEP_SEVERE = 10,
};

/* Hosts add this much delay by batching and scheduling alone, so less is no sign of congestion. */
#define QUEUE_WITH_LOSS (500 * NSEC_PER_USEC)
#define QUEUE_STANDING (2 * NSEC_PER_MSEC)

void srd_window_init(struct srd_window *window, uint32_t most, uint32_t segment)
{
	uint32_t unit = srd_cost(segment);

	most = MAX(MIN(most, WINDOW_MAX * unit), WINDOW_MIN * unit);
	*window = (struct srd_window){
		.size = MIN(WINDOW_FIRST * unit, most),
		.most = most,
		.threshold = most,
		.unit = unit,
		.arrived = LOSS_CREDIT,
	};
}

void srd_window_sample(struct srd_window *window, uint64_t rtt)
{
	rtt = MAX(rtt, UINT64_C(1));
	window->latest_rtt = rtt;
	if (!window->round.least_rtt || rtt < window->round.least_rtt)
		window->round.least_rtt = rtt;
	if (!window->rtt) {
		window->rtt = rtt;
		window->rtt_deviation = rtt / 2;
		window->least_rtt = rtt;
		return;
	}
	window->least_rtt = MIN(window->least_rtt, rtt);
	window->rtt_deviation =
		(3 * window->rtt_deviation + MAX(rtt, window->rtt) - MIN(rtt, window->rtt)) / 4;
	window->rtt = (7 * window->rtt + rtt) / 8;
}

static bool loses_one_in(const struct srd_window *window, uint32_t packets)
{
	return window->lost * packets > window->arrived + window->lost;
}

static uint32_t share_to_keep(const struct srd_window *window)
{
	const struct srd_round *round = &window->round;
	uint64_t queue = round->least_rtt - MIN(round->least_rtt, window->least_rtt);

	if (round->lost && loses_one_in(window, LOSS_HEAVY))
		return KEEP_SEVERE;
	if (round->marked || queue > MAX(QUEUE_STANDING, window->least_rtt) ||
	    (round->lost && queue > MAX(QUEUE_WITH_LOSS, window->least_rtt / 4)))
		return KEEP_MILD;
	return KEEP_ALL;
}

static void cut(struct srd_window *window, uint32_t keep)
{
	uint32_t least = WINDOW_MIN * window->unit;

	/* A delay that even the least window meets is not of our making: the route has changed. */
	if (window->size == least && window->round.least_rtt)
		window->least_rtt = window->round.least_rtt;
	window->size = MAX(window->size / KEEP_ALL * keep, least);
	window->threshold = window->size;
	window->calm_rounds = 0;
	window->lost = keep == KEEP_SEVERE ? LOSS_CREDIT / LOSS_HEAVY : 0;
	window->arrived = LOSS_CREDIT;
}

static void grow(struct srd_window *window)
{
	uint32_t size = MIN(2 * window->size, window->threshold);

	if (window->size >= window->threshold) {
		window->calm_rounds += window->calm_rounds < 2 * GROWTH_MAX;
		size = window->size + (window->calm_rounds + 1) / 2 * window->unit;
	}
	window->size = MIN(size, window->most);
}

bool srd_window_arrived(struct srd_window *window, uint64_t order, uint64_t latest_order)
{
	uint32_t keep;

	if (++window->arrived > LOSS_MEMORY) {
		window->arrived /= 2;
		window->lost /= 2;
	}
	if (order <= window->round.last_order)
		return false;
	keep = window->round.after_cut ? KEEP_ALL : share_to_keep(window);
	if (keep < KEEP_ALL)
		cut(window, keep);
	else if (window->round.limited && !window->round.after_cut &&
		 !loses_one_in(window, LOSS_NOTABLE))
		grow(window);
	window->round =
		(struct srd_round){ .last_order = latest_order, .after_cut = keep < KEEP_ALL };
	return true;
}

void srd_window_lost(struct srd_window *window)
{
	window->round.lost = true;
	window->lost += !window->round.after_cut;
}

void srd_window_restart(struct srd_window *window)
{
	window->threshold = MAX(window->size, window->threshold);
	window->size = WINDOW_MIN * window->unit;
}
