/*
 * The sending side. A request is the run's mark and its sequence number, each 32 bits in network
 * order, then bytes that depend on that number. The peer need only send it back.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "client/ctl/ping/session.h"
#include "common/util.h"

enum {
	/* The latest requests, whose replies can be told apart. No more may await one. */
	HISTORY = 1 << 16,
	/* The latest replies, which the median is of. */
	SAMPLES = 1 << 20,
};

struct request {
	uint64_t sent_at;
	/* It has been reported as answered or as lost. */
	bool settled;
	bool answered;
};

struct prober {
	struct ping_session *session;
	struct usnic_address peer;
	uint32_t mark;
	/* The sequence numbers start at 1, and the summary has the latest. */
	uint64_t oldest_unsettled;
	uint64_t sends_completed;
	uint64_t next_send_at;
	struct request requests[HISTORY];
	uint64_t samples[SAMPLES];
	uint8_t expected[PING_SIZE_MAX];
};

static struct request *request_of(struct prober *prober, uint64_t sequence)
{
	return &prober->requests[sequence % HISTORY];
}

static void compose(const struct prober *prober, uint64_t sequence, uint8_t *bytes)
{
	const uint32_t header[] = { prober->mark, htonl((uint32_t)sequence) };

	memcpy(bytes, header, sizeof(header));
	for (uint32_t at = sizeof(header); at < prober->session->options.size; at++)
		bytes[at] = (uint8_t)(sequence + at + (at >> 8));
}

/* The request that a datagram says it answers, or 0. */
static uint64_t identify(const struct prober *prober, const uint8_t *bytes, uint32_t length)
{
	uint64_t latest = prober->session->summary.requests;
	uint32_t header[2], age;

	if (length < sizeof(header))
		return 0;
	memcpy(header, bytes, sizeof(header));
	age = (uint32_t)latest - ntohl(header[1]);
	return header[0] == prober->mark && age < latest ? latest - age : 0;
}

static bool is_intact(struct prober *prober, uint64_t sequence,
		      const struct usnic_completion *received)
{
	const struct ping_session *session = prober->session;

	if (!sequence || received->status || received->length != session->options.size)
		return false;
	compose(prober, sequence, prober->expected);
	return memcmp(prober->expected, session->buffers[received->id], received->length) == 0;
}

static void note_round_trip(struct prober *prober, uint64_t ns)
{
	struct summary *summary = &prober->session->summary;
	uint64_t before = summary->outcomes[OUTCOME_REPLY];

	prober->samples[before % SAMPLES] = ns;
	summary->least_ns = before ? MIN(summary->least_ns, ns) : ns;
	summary->most_ns = MAX(summary->most_ns, ns);
}

static void judge(struct prober *prober, struct happening *happening, uint64_t now)
{
	struct request *request = request_of(prober, happening->sequence);

	happening->outcome = OUTCOME_LATE;
	if (prober->session->summary.requests - happening->sequence >= HISTORY)
		return;
	happening->round_trip_ns = MAX(now - request->sent_at, 1);
	if (request->answered) {
		happening->outcome = OUTCOME_DUPLICATE;
	} else if (!request->settled) {
		happening->outcome = OUTCOME_REPLY;
		note_round_trip(prober, happening->round_trip_ns);
	}
	request->settled = request->answered = true;
}

static int take_reply(struct prober *prober, const struct usnic_completion *received, uint64_t now)
{
	struct ping_session *session = prober->session;
	struct happening happening = {
		.outcome = OUTCOME_CORRUPT,
		.from = &received->peer,
		.bytes = received->full_length,
		.sequence = identify(prober, session->buffers[received->id], received->length),
	};

	if (is_intact(prober, happening.sequence, received))
		judge(prober, &happening, now);
	/* A peer may answer from another of its addresses, but a stranger lacks our mark. */
	if (happening.sequence || endpoint_address_equal(&received->peer, &prober->peer))
		report_happening(&session->report, &happening, &session->summary);
	return ping_offer_buffer(session, received->id);
}

static void give_up(struct prober *prober, uint64_t sequence, int error)
{
	const struct happening happening = { .outcome = error ? OUTCOME_ERROR : OUTCOME_TIMEOUT,
					     .sequence = sequence,
					     .error = error };
	struct request *request = request_of(prober, sequence);

	if (!request->settled)
		report_happening(&prober->session->report, &happening, &prober->session->summary);
	request->settled = true;
}

/* Returns when the next request will time out. */
static uint64_t expire(struct prober *prober, uint64_t now)
{
	const struct ping_session *session = prober->session;

	for (; prober->oldest_unsettled <= session->summary.requests; prober->oldest_unsettled++) {
		const struct request *request = request_of(prober, prober->oldest_unsettled);
		uint64_t deadline = request->sent_at + session->options.timeout_ns;

		if (!request->settled && deadline > now)
			return deadline;
		give_up(prober, prober->oldest_unsettled, 0);
	}
	return ENDPOINT_NO_DEADLINE;
}

static uint64_t unsettled(const struct prober *prober)
{
	return prober->session->summary.requests + 1 - prober->oldest_unsettled;
}

static bool has_sent_all(const struct ping_session *session)
{
	return session->options.count && session->summary.requests == session->options.count;
}

/* With no interval, each request waits for the one before. */
static bool may_send(const struct prober *prober)
{
	const struct ping_session *session = prober->session;

	return !has_sent_all(session) &&
	       session->summary.requests - prober->sends_completed < ENDPOINT_QUEUE_SIZE &&
	       unsettled(prober) < (session->options.interval_ns ? HISTORY : 1);
}

static int send_request(struct prober *prober)
{
	struct ping_session *session = prober->session;
	uint64_t sequence = ++session->summary.requests;
	uint8_t *bytes = session->buffers[ENDPOINT_QUEUE_SIZE + sequence % ENDPOINT_QUEUE_SIZE];
	const struct usnic_send send = {
		.id = sequence, .data = bytes, .length = session->options.size, .to = prober->peer
	};
	uint64_t now;

	compose(prober, sequence, bytes);
	now = monotonic_ns();
	*request_of(prober, sequence) = (struct request){ .sent_at = now };
	/* The pace does not drift, and no burst makes up for a time when we were stopped. */
	prober->next_send_at += session->options.interval_ns;
	if (prober->next_send_at < now)
		prober->next_send_at = now + session->options.interval_ns;
	return endpoint_send(&session->endpoint, &send, &session->refusal);
}

static int take_completions(struct prober *prober, uint64_t deadline)
{
	struct ping_session *session = prober->session;
	struct usnic_completion done[ENDPOINT_QUEUE_SIZE];
	int count = endpoint_wait(&session->endpoint, deadline, done, &session->refusal);
	uint64_t now = monotonic_ns();
	int error = MIN(count, 0);

	for (int i = 0; !error && i < count; i++) {
		if (done[i].kind == USNIC_COMPLETION_RECV) {
			error = take_reply(prober, &done[i], now);
			continue;
		}
		prober->sends_completed++;
		if (done[i].status)
			give_up(prober, done[i].id, done[i].status);
	}
	return error;
}

static int exchange(struct prober *prober)
{
	const struct ping_session *session = prober->session;
	int error = 0;

	while (!error && !session->endpoint.interrupted && !session->report.error) {
		uint64_t now = monotonic_ns();
		uint64_t deadline = expire(prober, now);

		if (has_sent_all(session) && !unsettled(prober))
			break;
		if (may_send(prober) && prober->next_send_at <= now) {
			error = send_request(prober);
			deadline = MIN(deadline, now + session->options.timeout_ns);
		}
		if (may_send(prober))
			deadline = MIN(deadline, prober->next_send_at);
		if (!error)
			error = take_completions(prober, deadline);
	}
	return error;
}

static int compare(const void *a, const void *b)
{
	uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;

	return (left > right) - (left < right);
}

static uint64_t median(uint64_t *samples, size_t count)
{
	qsort(samples, count, sizeof(*samples), compare);
	return count ? (samples[(count - 1) / 2] + samples[count / 2]) / 2 : 0;
}

int ping_probe(struct ping_session *session)
{
	struct summary *summary = &session->summary;
	struct prober *prober = calloc(1, sizeof(*prober));
	int error;

	if (!prober)
		return refuse(&session->refusal, -ENOMEM, "there is no memory for the requests");
	prober->session = session;
	prober->peer = endpoint_address_of(&session->options.address);
	prober->oldest_unsettled = 1;
	if (getrandom(&prober->mark, sizeof(prober->mark), GRND_NONBLOCK) < 0)
		prober->mark = (uint32_t)monotonic_ns();
	error = exchange(prober);
	summary->median_ns =
		median(prober->samples, MIN(summary->outcomes[OUTCOME_REPLY], SAMPLES));
	free(prober);
	return error;
}
