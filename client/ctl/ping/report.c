#include "client/ctl/ping/report.h"

#include <errno.h>
#include <inttypes.h>
#include <json.h>
#include <string.h>

#include "common/util.h"

static const struct {
	/* As the type of an object, and as a count in the summary. */
	const char *name;
	const char *plural;
	/* After a reply's line. */
	const char *remark;
} outcomes[OUTCOMES] = {
	[OUTCOME_REPLY] = { "reply", "received", "" },
	[OUTCOME_LATE] = { "late", "late", " (late)" },
	[OUTCOME_DUPLICATE] = { "duplicate", "duplicate", " (duplicate)" },
	[OUTCOME_CORRUPT] = { "corrupt", "corrupt", " (corrupt)" },
	[OUTCOME_TIMEOUT] = { "timeout", "timeouts", "" },
	[OUTCOME_ERROR] = { "error", "errors", "" },
	[OUTCOME_ECHO] = { "echo", "echoed", "" },
};

/* What the summary of a sender lists after its replies. */
static const enum outcome oddities[] = { OUTCOME_LATE, OUTCOME_DUPLICATE, OUTCOME_CORRUPT,
					 OUTCOME_ERROR };

struct address_text {
	char text[USNIC_ADDRESS_TEXT_SIZE];
};

static const char *spell(const struct usnic_address *address, struct address_text *buffer)
{
	return usnic_address_format(address, buffer->text, sizeof(buffer->text)) < 0 ? "?"
										     : buffer->text;
}

static double milliseconds(uint64_t ns)
{
	return (double)ns / NSEC_PER_MSEC;
}

static void flush(struct report *report)
{
	if ((fflush(stdout) != 0 || ferror(stdout)) && !report->error)
		report->error = errno ? -errno : -EIO;
}

/* Takes over the value. */
static void add(struct report *report, json_object *object, const char *key, json_object *value)
{
	if (object && value && json_object_object_add(object, key, value) == 0)
		return;
	json_object_put(value);
	report->error = -ENOMEM;
}

static json_object *new_decimal(double value)
{
	char text[32];

	(void)snprintf(text, sizeof(text), "%.3f", value);
	return json_object_new_double_s(value, text);
}

static json_object *new_microseconds(uint64_t ns)
{
	return new_decimal((double)ns / NSEC_PER_USEC);
}

static json_object *begin_object(struct report *report, const char *type)
{
	json_object *object = json_object_new_object();

	add(report, object, "type", json_object_new_string(type));
	return object;
}

/* Each ends its line, so that a reader of lines has it at once. */
static void end_object(struct report *report, json_object *object, bool is_last)
{
	const int layout = report->pretty ? JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED : 0;
	const char *text =
		json_object_to_json_string_ext(object, layout | JSON_C_TO_STRING_NOSLASHESCAPE);

	if (text)
		printf("%s%s%c\n", report->count++ ? "" : "[", text, is_last ? ']' : ',');
	else
		report->error = -ENOMEM;
	json_object_put(object);
}

void report_start(struct report *report, const struct ping_options *options,
		  const struct endpoint *endpoint)
{
	const struct usnic_address peer = endpoint_address_of(&options->address);
	const char *device = usnic_device_name(endpoint->context);
	struct address_text local, remote;

	if (report->json) {
		json_object *object = begin_object(report, "start");

		add(report, object, "ifname", json_object_new_string(device));
		add(report, object, "local",
		    json_object_new_string(spell(&endpoint->flow.address, &local)));
		if (!options->listen) {
			add(report, object, "peer", json_object_new_string(spell(&peer, &remote)));
			add(report, object, "bytes", json_object_new_uint64(options->size));
		}
		end_object(report, object, false);
	} else if (options->listen) {
		printf("listening on %s dev %s\n", spell(&endpoint->flow.address, &local), device);
	} else {
		printf("PING %s from %s dev %s: %" PRIu32 " bytes of data\n", spell(&peer, &remote),
		       spell(&endpoint->flow.address, &local), device, options->size);
	}
	flush(report);
}

static void write_happening(struct report *report, const struct happening *happening)
{
	json_object *object = begin_object(report, outcomes[happening->outcome].name);
	struct address_text from;

	if (happening->sequence)
		add(report, object, "seq", json_object_new_uint64(happening->sequence));
	if (happening->from) {
		add(report, object, "from", json_object_new_string(spell(happening->from, &from)));
		add(report, object, "bytes", json_object_new_uint64(happening->bytes));
	}
	if (happening->round_trip_ns)
		add(report, object, "rtt_us", new_microseconds(happening->round_trip_ns));
	if (happening->error)
		add(report, object, "error", json_object_new_string(strerror(-happening->error)));
	end_object(report, object, false);
}

static void print_happening(const struct happening *happening)
{
	struct address_text from;

	if (happening->from)
		printf("%" PRIu32 " bytes from %s", happening->bytes,
		       spell(happening->from, &from));
	else
		fputs("no reply", stdout);
	if (happening->sequence)
		printf(": seq=%" PRIu64, happening->sequence);
	if (happening->round_trip_ns)
		printf(" time=%.3f ms", milliseconds(happening->round_trip_ns));
	if (happening->error)
		printf(" (cannot send: %s)", strerror(-happening->error));
	puts(outcomes[happening->outcome].remark);
}

void report_happening(struct report *report, const struct happening *happening,
		      struct summary *summary)
{
	summary->outcomes[happening->outcome]++;
	if (report->quiet)
		return;
	if (report->json)
		write_happening(report, happening);
	else
		print_happening(happening);
	flush(report);
}

static uint64_t lost(const struct summary *summary)
{
	return summary->outcomes[OUTCOME_TIMEOUT] + summary->outcomes[OUTCOME_ERROR];
}

/* A request that still had time when we were interrupted counts neither way. */
static double loss_percent(const struct summary *summary)
{
	uint64_t settled = lost(summary) + summary->outcomes[OUTCOME_REPLY];

	return settled ? 100.0 * (double)lost(summary) / (double)settled : 0;
}

static void add_count(struct report *report, json_object *object, const struct summary *summary,
		      enum outcome outcome)
{
	add(report, object, outcomes[outcome].plural,
	    json_object_new_uint64(summary->outcomes[outcome]));
}

static void write_summary(struct report *report, bool listened, const struct summary *summary)
{
	json_object *object = begin_object(report, "summary");

	add(report, object, listened ? "received" : "sent",
	    json_object_new_uint64(summary->requests));
	if (listened) {
		add_count(report, object, summary, OUTCOME_ECHO);
		add_count(report, object, summary, OUTCOME_ERROR);
	} else {
		add_count(report, object, summary, OUTCOME_REPLY);
		add(report, object, "lost", json_object_new_uint64(lost(summary)));
		add(report, object, "loss_percent", new_decimal(loss_percent(summary)));
		for (size_t i = 0; i < ARRAY_SIZE(oddities); i++)
			add_count(report, object, summary, oddities[i]);
	}
	if (summary->outcomes[OUTCOME_REPLY]) {
		add(report, object, "rtt_min_us", new_microseconds(summary->least_ns));
		add(report, object, "rtt_median_us", new_microseconds(summary->median_ns));
		add(report, object, "rtt_max_us", new_microseconds(summary->most_ns));
	}
	end_object(report, object, true);
}

static void print_summary(const struct ping_options *options, const struct summary *summary)
{
	const struct usnic_address peer = endpoint_address_of(&options->address);
	const uint64_t *counts = summary->outcomes;
	struct address_text text;

	if (options->listen) {
		printf("\n%" PRIu64 " received, %" PRIu64 " echoed\n", summary->requests,
		       counts[OUTCOME_ECHO]);
		return;
	}
	printf("\n--- %s ping statistics ---\n%" PRIu64 " sent, %" PRIu64 " received",
	       spell(&peer, &text), summary->requests, counts[OUTCOME_REPLY]);
	for (size_t i = 0; i < ARRAY_SIZE(oddities); i++)
		if (counts[oddities[i]])
			printf(", %" PRIu64 " %s", counts[oddities[i]],
			       outcomes[oddities[i]].plural);
	printf(", %g%% loss\n", loss_percent(summary));
	if (counts[OUTCOME_REPLY])
		printf("rtt min/median/max = %.3f/%.3f/%.3f ms\n", milliseconds(summary->least_ns),
		       milliseconds(summary->median_ns), milliseconds(summary->most_ns));
}

void report_summary(struct report *report, const struct ping_options *options,
		    const struct summary *summary)
{
	if (report->json)
		write_summary(report, options->listen, summary);
	else
		print_summary(options, summary);
	flush(report);
}
