/* Counters: `stat` below the level of a device, and `metrics`. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "client/ctl/show.h"
#include "client/ctl/watch.h"
#include "common/text.h"

static int show_stats(struct invocation *invocation, enum schema_object_type type, const char *name)
{
	const struct schema_object *object = &schema_objects[type];
	const char *word = *invocation->words;

	if (word && (text_abbreviates(word, "show") || strcmp(word, "list") == 0))
		word = *++invocation->words;
	if (!word || strcmp(word, "help") != 0)
		return show_objects_of(invocation, object);
	printf("%s\n\nUsage:\n  usnicctl stat %s [show] [KEY VALUE]...\n", object->summary, name);
	show_print_filters(object);
	return EXIT_SUCCESS;
}

int show_process_stats(struct invocation *invocation)
{
	return show_stats(invocation, SCHEMA_PROCESS, "process");
}

int show_cgroup_stats(struct invocation *invocation)
{
	return show_stats(invocation, SCHEMA_CGROUP, "cgroup");
}

int show_qp_stats(struct invocation *invocation)
{
	return show_stats(invocation, SCHEMA_QPSTAT, "qp");
}

static int write_piece(const struct field *piece, void *refusal)
{
	const char *text = field_data(piece, USNIC_ATTR_METRICS_TEXT);

	if (text && fputs(text, stdout) == EOF)
		return refuse(refusal, -EIO, "cannot write the output: %m");
	return 0;
}

int show_metrics(struct invocation *invocation)
{
	const struct record request = { 0 };
	struct control control;
	struct refusal refusal;
	int error;

	if (*invocation->words)
		return complain_of_usage(invocation, "metrics takes no \"%s\"", *invocation->words);
	if (invocation->json)
		return complain_of_usage(invocation,
					 "metrics are Prometheus text; stat has them as JSON");
	if (show_connect(&control))
		return EXIT_FAILURE;
	error = control_dump(&control, USNIC_CMD_METRICS_GET, &request, write_piece, &refusal,
			     &refusal);
	control_close(&control);
	return error ? complain("%s", refusal.text) : EXIT_SUCCESS;
}
