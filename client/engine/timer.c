#include "client/engine/timer.h"

void timer_stop(struct timer_list *list, struct timer *timer)
{
	if (timer->deadline)
		TAILQ_REMOVE(list, timer, entry);
	timer->deadline = 0;
}

/*
 * A program's QPs mostly share one ACK timeout and one much shorter RNR delay, so a new deadline
 * belongs near one end of the list: search from both.
 */
void timer_start(struct timer_list *list, struct timer *timer, uint64_t deadline)
{
	struct timer *early;
	struct timer *late;

	timer_stop(list, timer);
	timer->deadline = deadline;
	early = TAILQ_FIRST(list);
	late = TAILQ_LAST(list, timer_list);
	for (; early && late; early = TAILQ_NEXT(early, entry)) {
		if (late->deadline <= deadline) {
			TAILQ_INSERT_AFTER(list, late, timer, entry);
			return;
		}
		if (early->deadline > deadline) {
			TAILQ_INSERT_BEFORE(early, timer, entry);
			return;
		}
		late = TAILQ_PREV(late, timer_list, entry);
	}
	TAILQ_INSERT_HEAD(list, timer, entry);
}

static bool is_spent(const struct timer *timer)
{
	return timer && timer->is_spent && timer->is_spent(timer);
}

void timers_run(struct timer_list *list, uint64_t now)
{
	while (timers_next(list) <= now) {
		struct timer *timer = TAILQ_FIRST(list);

		timer_stop(list, timer);
		timer->expire(timer);
	}
	/* When traffic ends, each QP's timer would otherwise wake the thread in turn. */
	while (is_spent(TAILQ_FIRST(list)))
		timer_stop(list, TAILQ_FIRST(list));
}
