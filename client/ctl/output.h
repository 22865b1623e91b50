/* Writing a list of objects, one at a time, as text or as JSON. */
#ifndef CLIENT_CTL_OUTPUT_H
#define CLIENT_CTL_OUTPUT_H

#include <stdio.h>

#include "proto/record.h"
#include "proto/schema.h"

struct output {
	FILE *stream;
	const struct schema_object *schema;
	bool details;
	bool pretty;
	/* The JSON array is a member of an object: one level further in, and ending no line. */
	bool is_member;
	/* Objects written so far; the caller counts. */
	size_t count;
};

/* The caller looks for write errors on the stream. */
struct output_format {
	int (*object)(const struct output *output, const struct field *object);
	/* After the last object; may be NULL. */
	void (*finish)(const struct output *output);
};

extern const struct output_format output_text;
extern const struct output_format output_json;

/* A whole line of JSON: the leading members, then the fields of the schema if there is one. */
int output_json_line(const struct output *output, const uint16_t *leading,
		     const struct field *object);

#endif
