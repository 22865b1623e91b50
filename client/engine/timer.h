/* An engine's timers, soonest first. */
#ifndef CLIENT_ENGINE_TIMER_H
#define CLIENT_ENGINE_TIMER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

#define TIMER_NEVER UINT64_MAX

struct timer {
	TAILQ_ENTRY(timer) entry;
	/* 0 while it is not running. */
	uint64_t deadline;
	void (*expire)(struct timer *timer);
	/* For one that is left running when its work is done: whether expiry would do nothing. */
	bool (*is_spent)(const struct timer *timer);
};

TAILQ_HEAD(timer_list, timer);

/* Starts the timer, or moves it. */
void timer_start(struct timer_list *list, struct timer *timer, uint64_t deadline);
void timer_stop(struct timer_list *list, struct timer *timer);
void timers_run(struct timer_list *list, uint64_t now);

static inline uint64_t timers_next(const struct timer_list *list)
{
	return TAILQ_EMPTY(list) ? TIMER_NEVER : TAILQ_FIRST(list)->deadline;
}

#endif
