#include "client/engine/srd_paths.h"

enum {
	STRIKES_MAX = 3,
	TRIAL_DOUBLINGS = 6,
};

#define FIRST_TRIAL_TIME (16 * NSEC_PER_MSEC)

void srd_paths_init(struct srd_paths *paths, uint32_t count, uint32_t seed)
{
	count = MIN(MAX(count, 1U), (uint32_t)SRD_PATHS_MAX);
	*paths = (struct srd_paths){
		.count = count,
		.current = seed % count,
		.for_acks = seed % count,
	};
}

static void plan_trial(struct srd_path *path, uint64_t now)
{
	path->trial_at = now + (FIRST_TRIAL_TIME << path->trials);
	path->trials += path->trials < TRIAL_DOUBLINGS;
}

static void start_run(struct srd_paths *paths, uint8_t avoid, uint32_t run, uint64_t now)
{
	uint8_t fallback = (paths->current + 1) % paths->count;

	paths->run_left = run;
	for (uint8_t step = 1; step <= paths->count; step++) {
		uint8_t index = (paths->current + step) % paths->count;
		bool down = paths->down & 1U << index;

		/* What has been lost once is not risked on a trial. */
		if (index == avoid ||
		    (down && (avoid != SRD_ANY_PATH || now < paths->each[index].trial_at)))
			continue;
		if (down) {
			plan_trial(&paths->each[index], now);
			paths->run_left = 1;
		}
		paths->current = index;
		return;
	}
	paths->current = fallback == avoid ? (fallback + 1) % paths->count : fallback;
}

uint8_t srd_paths_take(struct srd_paths *paths, uint8_t avoid, uint32_t run, uint64_t now)
{
	if (paths->count == 1)
		return 0;
	if (!paths->run_left || paths->current == avoid)
		start_run(paths, avoid, run, now);
	paths->run_left--;
	return paths->current;
}

void srd_path_arrived(struct srd_paths *paths, uint8_t index, bool read, uint64_t order)
{
	struct srd_path *path = &paths->each[index];

	path->arrived_order[read] = MAX(path->arrived_order[read], order);
	path->strikes = 0;
	path->trials = 0;
	paths->down &= ~(1U << index);
}

void srd_path_strike(struct srd_paths *paths, uint8_t index, uint64_t order, uint64_t latest_order,
		     uint64_t now)
{
	struct srd_path *path = &paths->each[index];

	if (paths->count == 1 || order <= path->struck_order || path->strikes == STRIKES_MAX)
		return;
	path->struck_order = latest_order;
	if (paths->current == index)
		paths->run_left = 0;
	if (++path->strikes < STRIKES_MAX)
		return;
	paths->down |= 1U << index;
	plan_trial(path, now);
}
