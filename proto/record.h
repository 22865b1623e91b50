/*
 * A record is one request, reply or object as a tree of typed fields, in no particular encoding.
 * The daemon's core describes objects as records; netlink, text, JSON and filters all work on
 * them, guided by the schema.
 */
#ifndef PROTO_RECORD_H
#define PROTO_RECORD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <usnic/netlink.h>

struct field {
	uint32_t attribute;
	/* The bytes of data: text with its NUL, plain bytes, or the fields of a nest. */
	uint32_t size;
	uint64_t number;
	char data[];
};

/* All zero is an empty record. */
struct record {
	/* A nest that holds the top-level fields. Moves as the record grows. */
	struct field *root;
	size_t capacity;
	/* -ENOMEM once a field was lost, so that a writer need check only at the end. */
	int error;
};

/* Empties the record but keeps its memory. */
void record_reset(struct record *record);
void record_done(struct record *record);

void record_put_number(struct record *record, enum usnic_attribute attribute, uint64_t number);
void record_put_text(struct record *record, enum usnic_attribute attribute, const char *text);
void record_put_bytes(struct record *record, enum usnic_attribute attribute, const void *bytes,
		      size_t size);
/* Fields put before the matching record_nest_end(), which takes the result, go in the nest. */
size_t record_nest_begin(struct record *record, enum usnic_attribute attribute);
void record_nest_end(struct record *record, size_t nest);

/* Never NULL; good until the record next changes. */
const struct field *record_root(const struct record *record);

/* The field of nest after previous, or the first if that is NULL; NULL at the end. */
const struct field *field_next(const struct field *nest, const struct field *previous);
/* The first field of nest with that attribute, or NULL. nest may be NULL, here and below. */
const struct field *field_find(const struct field *nest, enum usnic_attribute attribute);
uint64_t field_number(const struct field *nest, enum usnic_attribute attribute, uint64_t fallback);
/* The text or bytes of a field, or NULL if it is absent. */
const void *field_data(const struct field *nest, enum usnic_attribute attribute);

#define record_for_each(field, nest)                                                               \
	for ((field) = field_next((nest), NULL); (field); (field) = field_next((nest), (field)))

#endif
