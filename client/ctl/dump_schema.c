/*
 * The JSON Schema of `usnicctl -j dump`, made from the tables that the dump is. It allows keys and
 * names that it does not list, so that the dumps of later releases pass too.
 */
#include <err.h>
#include <json.h>
#include <stdlib.h>

#include "client/ctl/watch.h"

/* Each of these takes over the item, and returns it. A schema with a hole is of no use. */
static json_object *set(json_object *object, const char *key, json_object *item)
{
	if (!object || !item || json_object_object_add(object, key, item) != 0)
		errx(EXIT_FAILURE, "there is no memory for the schema");
	return item;
}

static json_object *push(json_object *array, json_object *item)
{
	if (!item || json_object_array_add(array, item) != 0)
		errx(EXIT_FAILURE, "there is no memory for the schema");
	return item;
}

static void set_text(json_object *object, const char *key, const char *text)
{
	set(object, key, json_object_new_string(text));
}

static json_object *set_object(json_object *object, const char *key)
{
	return set(object, key, json_object_new_object());
}

/* Makes the node an array's, and returns the node for its items. */
static json_object *make_array(json_object *node)
{
	set_text(node, "type", "array");
	return set_object(node, "items");
}

/* Makes the node an object's, and returns the place for its properties. */
static json_object *make_object(json_object *node)
{
	set_text(node, "type", "object");
	return set_object(node, "properties");
}

static void make_string(json_object *node, const struct schema_attribute *schema)
{
	json_object *examples;

	set_text(node, "type", "string");
	if (schema->format == SCHEMA_HEX)
		set_text(node, "pattern", "^[0-9a-f]+$");
	if (schema->format == SCHEMA_GUID)
		set_text(node, "pattern", "^[0-9a-f]{4}(:[0-9a-f]{4}){3}$");
	if (schema->type == SCHEMA_GID)
		set_text(node, "format", "ipv6");
	if (!schema->names)
		return;
	examples = set(node, "examples", json_object_new_array());
	for (const struct schema_name *entry = schema->names; entry->name; entry++)
		push(examples, json_object_new_string(entry->name));
}

static void add_properties(json_object *properties, const uint16_t *members)
{
	for (; members && *members; members++) {
		const struct schema_attribute *schema = &schema_attributes[*members];
		json_object *node = set_object(properties, schema->name);
		bool is_number = schema->type == SCHEMA_U32 || schema->type == SCHEMA_U64;

		set_text(node, "description", schema->summary);
		if (schema->flags & SCHEMA_MULTI)
			node = make_array(node);
		if (schema->format == SCHEMA_BITS)
			node = make_array(node);

		if (schema->type == SCHEMA_NEST) {
			add_properties(make_object(node), schema->members);
		} else if (schema->type == SCHEMA_BOOL) {
			set_text(node, "type", "boolean");
		} else if (is_number && schema->format == SCHEMA_DECIMAL) {
			set_text(node, "type", "integer");
			set(node, "minimum", json_object_new_int(0));
		} else {
			make_string(node, schema);
		}
	}
}

static void add_type(json_object *types, const struct schema_object *object)
{
	json_object *list = set_object(types, object->name);
	json_object *item, *properties;

	set_text(list, "description", object->summary);
	item = make_array(list);
	properties = make_object(item);
	add_properties(properties, object->fields);
	add_properties(properties, object->details);
	push(set(item, "required", json_object_new_array()),
	     json_object_new_string(schema_attributes[object->id].name));
}

int dump_print_schema(void)
{
	json_object *root = json_object_new_object();
	json_object *types, *required;
	const char *text;

	set_text(root, "$schema", "https://json-schema.org/draft/2020-12/schema");
	set_text(root, "title", "The output of usnicctl -j dump");
	types = make_object(root);
	required = set(root, "required", json_object_new_array());
	set(set_object(types, "schema_version"), "const", json_object_new_int(DUMP_SCHEMA_VERSION));
	push(required, json_object_new_string("schema_version"));
	for (int type = 0; type < SCHEMA_OBJECT_COUNT; type++) {
		add_type(types, &schema_objects[type]);
		push(required, json_object_new_string(schema_objects[type].name));
	}
	text = json_object_to_json_string_ext(root, JSON_C_TO_STRING_PRETTY |
							    JSON_C_TO_STRING_SPACED |
							    JSON_C_TO_STRING_NOSLASHESCAPE);
	if (text)
		puts(text);
	json_object_put(root);
	return text ? EXIT_SUCCESS : complain("there is no memory for the schema");
}
