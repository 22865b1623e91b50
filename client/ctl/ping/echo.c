/* `ping --listen`: every datagram goes back to its sender, from the buffer that it came to. */
#include <errno.h>

#include "client/ctl/ping/session.h"

static int finish(struct ping_session *session, const struct usnic_completion *done, uint32_t bytes,
		  int error)
{
	const struct happening happening = { .outcome = error ? OUTCOME_ERROR : OUTCOME_ECHO,
					     .from = &done->peer,
					     .bytes = bytes,
					     .error = error };

	report_happening(&session->report, &happening, &session->summary);
	return ping_offer_buffer(session, done->id);
}

static int answer(struct ping_session *session, const struct usnic_completion *received)
{
	const struct usnic_send send = { .id = received->id,
					 .data = session->buffers[received->id],
					 .length = received->length,
					 .to = received->peer };

	if (session->options.count && session->summary.requests == session->options.count)
		return 0;
	session->summary.requests++;
	if (received->status)
		return finish(session, received, received->full_length, received->status);
	/* Forged sources: the first cannot be answered, and the second would circle for ever. */
	if (!send.to.number || endpoint_address_equal(&send.to, &session->endpoint.flow.address))
		return finish(session, received, received->length, -EINVAL);
	return endpoint_send(&session->endpoint, &send, &session->refusal);
}

static bool is_over(const struct ping_session *session)
{
	const uint64_t *counts = session->summary.outcomes;

	return session->endpoint.interrupted || session->report.error ||
	       (session->options.count &&
		counts[OUTCOME_ECHO] + counts[OUTCOME_ERROR] == session->options.count);
}

int ping_echo(struct ping_session *session)
{
	struct usnic_completion done[ENDPOINT_QUEUE_SIZE];
	/* By buffer. A send that fails does not tell its length. */
	uint32_t lengths[ENDPOINT_QUEUE_SIZE] = { 0 };
	int error = 0;

	while (!error && !is_over(session)) {
		int count = endpoint_wait(&session->endpoint, ENDPOINT_NO_DEADLINE, done,
					  &session->refusal);

		if (count < 0)
			return count;
		for (int i = 0; !error && i < count; i++) {
			if (done[i].kind == USNIC_COMPLETION_RECV) {
				lengths[done[i].id] = done[i].length;
				error = answer(session, &done[i]);
			} else {
				error = finish(session, &done[i], lengths[done[i].id],
					       done[i].status);
			}
		}
	}
	return error;
}
