#include "client/ctl/ping/ping.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/ctl/ping/session.h"

/* As with ping(8). */
enum {
	EXIT_UNANSWERED = 1,
	EXIT_TROUBLE = 2
};

static int print_help(void)
{
	puts("Usage: usnicctl ping " PING_USAGE "\n"
	     "\nSends UDP datagrams through a device to a port that echoes them, and times the replies.\n"
	     "Starts a daemon if none is running.\n"
	     "\nKeys:\n"
	     "  count N            Stop after so many; else at SIGINT\n"
	     "  size BYTES         Of each datagram's payload (56)\n"
	     "  interval SECONDS   Between requests (1); with 0, each follows the last one's reply\n"
	     "  timeout SECONDS    After which a request is lost (1)\n"
	     "  dev DEV            The device; else the one on the route's interface\n"
	     "  from ADDR[:PORT]   The source; else the route's\n"
	     "\nOptions:\n"
	     "  --listen           Echo what comes to ADDR:PORT; takes only count and dev\n"
	     "  -c, -s, -i, -W     The same as count, size, interval and timeout\n"
	     "  -q, --quiet        Print only the start and the summary\n"
	     "  -j, --json         Write a JSON array, whose last object is the summary\n"
	     "  -p, --pretty       Indent the JSON\n"
	     "  -h, --help         Print this help\n"
	     "\nThe status is 0 if a reply came in time and none was corrupt, else 1; 2 after an error.");
	return EXIT_SUCCESS;
}

int ping_offer_buffer(struct ping_session *session, uint64_t index)
{
	const struct usnic_recv recv = { .id = index,
					 .data = session->buffers[index],
					 .length = sizeof(*session->buffers) };

	return endpoint_receive(&session->endpoint, &recv, &session->refusal);
}

static int prepare(struct ping_session *session)
{
	const struct endpoint *endpoint = &session->endpoint;
	int error;

	session->buffers = calloc(PING_BUFFERS, sizeof(*session->buffers));
	if (!session->buffers)
		return refuse(&session->refusal, -ENOMEM, "there is no memory for the buffers");
	error = endpoint_open(&session->endpoint, &session->options, &session->refusal);
	if (!error && !session->options.listen && session->options.size > endpoint->flow.max_length)
		return refuse(&session->refusal, -EMSGSIZE,
			      "size is at most %" PRIu32 " on %s, not %" PRIu32,
			      endpoint->flow.max_length, usnic_device_name(endpoint->context),
			      session->options.size);
	for (uint64_t index = 0; !error && index < ENDPOINT_QUEUE_SIZE; index++)
		error = ping_offer_buffer(session, index);
	return error;
}

/* Whatever has a start has a summary. */
static int converse(struct ping_session *session)
{
	int error;

	report_start(&session->report, &session->options, &session->endpoint);
	error = session->options.listen ? ping_echo(session) : ping_probe(session);
	report_summary(&session->report, &session->options, &session->summary);
	if (!error && session->report.error)
		return refuse(&session->refusal, session->report.error,
			      "cannot write the output: %s", strerror(-session->report.error));
	return error;
}

int ping_execute(struct invocation *invocation)
{
	struct ping_session session = { .endpoint = ENDPOINT_CLOSED };
	const uint64_t *counts = session.summary.outcomes;
	int error;

	if (!invocation->help &&
	    ping_parse_options(invocation, &session.options, &session.refusal)) {
		complain_of_usage(invocation, "%s", session.refusal.text);
		return EXIT_TROUBLE;
	}
	if (invocation->help)
		return print_help();
	session.report = (struct report){ .json = invocation->json,
					  .pretty = invocation->pretty,
					  .quiet = session.options.quiet };
	error = prepare(&session);
	if (!error)
		error = converse(&session);
	endpoint_close(&session.endpoint);
	free(session.buffers);
	if (error) {
		complain("%s", session.refusal.text);
		return EXIT_TROUBLE;
	}
	if (session.options.listen || (counts[OUTCOME_REPLY] && !counts[OUTCOME_CORRUPT]))
		return EXIT_SUCCESS;
	return EXIT_UNANSWERED;
}
