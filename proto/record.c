#include "proto/record.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/util.h"

enum {
	CAPACITY_MIN = 1024
};

static size_t footprint(size_t data_size)
{
	return sizeof(struct field) + ALIGN_UP(data_size, _Alignof(struct field));
}

void record_reset(struct record *record)
{
	if (record->root)
		record->root->size = 0;
	record->error = 0;
}

void record_done(struct record *record)
{
	free(record->root);
	*record = (struct record){ 0 };
}

static struct field *append(struct record *record, enum usnic_attribute attribute, size_t size)
{
	size_t used = record_root(record)->size;
	size_t needed = footprint(used) + footprint(size);
	struct field *field;

	if (record->error)
		return NULL;
	if (!record->root || needed > record->capacity) {
		size_t capacity = MAX(2 * needed, (size_t)CAPACITY_MIN);
		struct field *root = realloc(record->root, capacity);

		if (!root) {
			record->error = -ENOMEM;
			return NULL;
		}
		record->root = root;
		record->capacity = capacity;
	}
	*record->root = (struct field){ .size = used + footprint(size) };
	field = (struct field *)(record->root->data + used);
	*field = (struct field){ .attribute = attribute, .size = size };
	return field;
}

void record_put_number(struct record *record, enum usnic_attribute attribute, uint64_t number)
{
	struct field *field = append(record, attribute, 0);

	if (field)
		field->number = number;
}

void record_put_bytes(struct record *record, enum usnic_attribute attribute, const void *bytes,
		      size_t size)
{
	struct field *field = append(record, attribute, size);

	if (field && size)
		memcpy(field->data, bytes, size);
}

void record_put_text(struct record *record, enum usnic_attribute attribute, const char *text)
{
	record_put_bytes(record, attribute, text, strlen(text) + 1);
}

size_t record_nest_begin(struct record *record, enum usnic_attribute attribute)
{
	size_t nest = record_root(record)->size;

	append(record, attribute, 0);
	return nest;
}

void record_nest_end(struct record *record, size_t nest)
{
	struct field *field;

	if (record->error)
		return;
	field = (struct field *)(record->root->data + nest);
	field->size = record->root->size - nest - sizeof(*field);
}

const struct field *record_root(const struct record *record)
{
	static const struct field empty;

	return record->root ? record->root : &empty;
}

const struct field *field_next(const struct field *nest, const struct field *previous)
{
	const char *next;

	if (!nest)
		return NULL;
	next = previous ? (const char *)previous + footprint(previous->size) : nest->data;
	return next < nest->data + nest->size ? (const struct field *)next : NULL;
}

const struct field *field_find(const struct field *nest, enum usnic_attribute attribute)
{
	const struct field *field;

	record_for_each(field, nest)
		if (field->attribute == attribute)
			return field;
	return NULL;
}

uint64_t field_number(const struct field *nest, enum usnic_attribute attribute, uint64_t fallback)
{
	const struct field *field = field_find(nest, attribute);

	return field ? field->number : fallback;
}

const void *field_data(const struct field *nest, enum usnic_attribute attribute)
{
	const struct field *field = field_find(nest, attribute);

	return field ? field->data : NULL;
}
