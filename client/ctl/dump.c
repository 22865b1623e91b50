/* `dump`: every type in the schema's table of objects, with details, written as it arrives. */
#include <stdlib.h>

#include "client/ctl/show.h"
#include "client/ctl/watch.h"
#include "common/text.h"

/* On failure the JSON is left open, so that no parser takes a part for the whole. */
static int dump_types(const struct invocation *invocation, struct control *control)
{
	const char *next_line = invocation->pretty ? "\n  " : "";
	const char *space = invocation->pretty ? " " : "";

	if (invocation->json)
		printf("{%s\"schema_version\":%s%d", next_line, space, DUMP_SCHEMA_VERSION);
	for (int type = 0; type < SCHEMA_OBJECT_COUNT; type++) {
		const struct schema_object *object = &schema_objects[type];

		if (invocation->json)
			printf(",%s\"%s\":%s", next_line, object->name, space);
		else
			printf("%s# %s: %s\n", type ? "\n" : "", object->name, object->summary);
		if (show_all(invocation, control, object))
			return EXIT_FAILURE;
	}
	if (invocation->json)
		puts(invocation->pretty ? "\n}" : "}");
	return EXIT_SUCCESS;
}

int dump_everything(struct invocation *invocation)
{
	char **words = invocation->words;
	bool wants_schema = words[0] && text_abbreviates(words[0], "schema");
	struct control control;
	int status;

	if (words[wants_schema])
		return complain_of_usage(invocation, "dump takes no \"%s\"", words[wants_schema]);
	if (wants_schema)
		return dump_print_schema();
	if (show_connect(&control))
		return EXIT_FAILURE;
	status = dump_types(invocation, &control);
	control_close(&control);
	return status;
}
