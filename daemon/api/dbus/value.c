#include "daemon/api/dbus/value.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/util.h"
#include "daemon/api/dbus/bus.h"

static int append_dictionary(sd_bus_message *message, const struct field *nest,
			     const uint16_t *members, const uint16_t *more_members);

static const char *camel_case(const char *prefix, const char *word, struct bus_name *name)
{
	char *end = stpcpy(name->text, prefix);
	bool starts_word = true;

	for (; *word && end < name->text + sizeof(name->text) - 1; word++) {
		bool is_separator = *word == '-' || *word == '_';

		if (!is_separator)
			*end++ = (char)(starts_word ? toupper((unsigned char)*word) : *word);
		starts_word = is_separator;
	}
	*end = '\0';
	return name->text;
}

const char *bus_property_name(enum usnic_attribute attribute, struct bus_name *name)
{
	return camel_case("", schema_attributes[attribute].name, name);
}

const char *bus_interface_name(enum schema_object_type type, struct bus_name *name)
{
	return camel_case(MANAGER_NAME ".", schema_objects[type].name, name);
}

enum usnic_attribute bus_property_find(const uint16_t *list, const char *name)
{
	struct bus_name candidate;

	for (; list && *list; list++)
		if (strcmp(name, bus_property_name(*list, &candidate)) == 0)
			return *list;
	return USNIC_ATTR_UNSPEC;
}

/* The type of an array of such values; without its first letter, the type of one. */
static const char *array_type(const struct schema_attribute *schema)
{
	static const char *const types[] = {
		[SCHEMA_BOOL] = "ab", [SCHEMA_U32] = "au", [SCHEMA_U64] = "at",
		[SCHEMA_TEXT] = "as", [SCHEMA_GID] = "as", [SCHEMA_NEST] = "aa{sv}",
	};

	if (schema->format == SCHEMA_BITS)
		return "aas";
	return schema->format == SCHEMA_ENUM ? "as" : types[schema->type];
}

const char *bus_property_type(enum usnic_attribute attribute)
{
	const struct schema_attribute *schema = &schema_attributes[attribute];

	return array_type(schema) + !(schema->flags & SCHEMA_MULTI);
}

static int append_name(sd_bus_message *message, enum usnic_attribute attribute, uint64_t value)
{
	const char *name = schema_value_name(attribute, value);
	char digits[sizeof("18446744073709551615")];

	if (!name)
		(void)snprintf(digits, sizeof(digits), "%" PRIu64, value);
	return sd_bus_message_append_basic(message, 's', name ? name : digits);
}

static int append_bits(sd_bus_message *message, const struct field *field)
{
	int result = sd_bus_message_open_container(message, 'a', "s");

	for (uint64_t bits = field->number; bits && result >= 0; bits &= bits - 1)
		result = append_name(message, field->attribute, bits & -bits);
	return result < 0 ? result : sd_bus_message_close_container(message);
}

static int append_text(sd_bus_message *message, const char *text)
{
	char *escaped = text_escape_alloc(text);
	int result = escaped ? sd_bus_message_append_basic(message, 's', escaped) : -ENOMEM;

	free(escaped);
	return result;
}

static int append_value(sd_bus_message *message, const struct field *field)
{
	const struct schema_attribute *schema = &schema_attributes[field->attribute];
	char address[INET6_ADDRSTRLEN];

	if (schema->format == SCHEMA_BITS)
		return append_bits(message, field);
	if (schema->format == SCHEMA_ENUM)
		return append_name(message, field->attribute, field->number);
	switch (schema->type) {
	case SCHEMA_NEST:
		return append_dictionary(message, field, schema->members, NULL);
	case SCHEMA_TEXT:
		return append_text(message, field->data);
	case SCHEMA_GID:
		return append_text(message,
				   inet_ntop(AF_INET6, field->data, address, sizeof(address)));
	case SCHEMA_BOOL:
		return sd_bus_message_append(message, "b", field->number != 0);
	case SCHEMA_U32:
		return sd_bus_message_append(message, "u", (uint32_t)field->number);
	default:
		return sd_bus_message_append(message, "t", field->number);
	}
}

static int append_repeated(sd_bus_message *message, const struct field *nest,
			   enum usnic_attribute attribute)
{
	int result = sd_bus_message_open_container(message, 'a', bus_property_type(attribute) + 1);
	const struct field *field;

	record_for_each(field, nest)
		if (result >= 0 && field->attribute == attribute)
			result = append_value(message, field);
	return result < 0 ? result : sd_bus_message_close_container(message);
}

int bus_append_property(sd_bus_message *message, const struct field *nest,
			enum usnic_attribute attribute)
{
	int result = sd_bus_message_open_container(message, 'v', bus_property_type(attribute));

	if (result < 0)
		return result;
	if (schema_attributes[attribute].flags & SCHEMA_MULTI)
		result = append_repeated(message, nest, attribute);
	else
		result = append_value(message, field_find(nest, attribute));
	return result < 0 ? result : sd_bus_message_close_container(message);
}

static int append_entries(sd_bus_message *message, const struct field *nest,
			  const uint16_t *members)
{
	int result = 0;

	for (; result >= 0 && members && *members; members++) {
		struct bus_name name;

		if (!field_find(nest, *members))
			continue;
		result = sd_bus_message_open_container(message, 'e', "sv");
		if (result >= 0)
			result = sd_bus_message_append_basic(message, 's',
							     bus_property_name(*members, &name));
		if (result >= 0)
			result = bus_append_property(message, nest, *members);
		if (result >= 0)
			result = sd_bus_message_close_container(message);
	}
	return result;
}

static int append_dictionary(sd_bus_message *message, const struct field *nest,
			     const uint16_t *members, const uint16_t *more_members)
{
	int result = sd_bus_message_open_container(message, 'a', "{sv}");

	if (result >= 0)
		result = append_entries(message, nest, members);
	if (result >= 0)
		result = append_entries(message, nest, more_members);
	return result < 0 ? result : sd_bus_message_close_container(message);
}

int bus_append_properties(sd_bus_message *message, enum schema_object_type type,
			  const struct field *object)
{
	return append_dictionary(message, object, schema_objects[type].fields,
				 schema_objects[type].details);
}

int bus_append_interfaces(sd_bus_message *message, enum schema_object_type type,
			  const struct field *object)
{
	int result = sd_bus_message_open_container(message, 'a', "{sa{sv}}");
	struct bus_name name;

	if (result >= 0)
		result = sd_bus_message_open_container(message, 'e', "sa{sv}");
	if (result >= 0)
		result = sd_bus_message_append(message, "s", bus_interface_name(type, &name));
	if (result >= 0)
		result = bus_append_properties(message, type, object);
	if (result >= 0)
		result = sd_bus_message_close_container(message);
	return result < 0 ? result : sd_bus_message_close_container(message);
}

/* Only the types that requests have: numbers, names of values, and text. */
static int read_value(sd_bus_message *message, enum usnic_attribute attribute, const char *name,
		      struct record *request, struct refusal *refusal)
{
	const char *type = bus_property_type(attribute);
	union {
		uint32_t narrow;
		uint64_t wide;
		const char *text;
	} value = { .wide = 0 };
	uint32_t number;

	if (type[1] || sd_bus_message_read(message, "v", type, &value) <= 0)
		return refuse(refusal, -EINVAL, "%s takes a value of type \"%s\"", name, type);
	if (schema_attributes[attribute].format == SCHEMA_ENUM) {
		if (schema_value_parse(attribute, value.text, &number))
			return refuse(refusal, -EINVAL, "%s cannot be \"%.64s\"", name, value.text);
		record_put_number(request, attribute, number);
	} else if (type[0] == 's') {
		record_put_text(request, attribute, value.text);
	} else {
		record_put_number(request, attribute, type[0] == 't' ? value.wide : value.narrow);
	}
	return request->error;
}

int bus_read_properties(sd_bus_message *message, const uint16_t *allowed, struct record *request,
			struct refusal *refusal)
{
	int result = sd_bus_message_enter_container(message, 'a', "{sv}");

	while (result >= 0 && (result = sd_bus_message_enter_container(message, 'e', "sv")) > 0) {
		enum usnic_attribute attribute;
		const char *name;

		result = sd_bus_message_read(message, "s", &name);
		if (result < 0)
			break;
		attribute = bus_property_find(allowed, name);
		if (!attribute)
			return refuse(refusal, -EINVAL, "\"%.64s\" is not a setting here", name);
		if (field_find(record_root(request), attribute))
			return refuse(refusal, -EINVAL, "%s is given twice", name);
		result = read_value(message, attribute, name, request, refusal);
		if (result >= 0)
			result = sd_bus_message_exit_container(message);
	}
	if (result >= 0)
		result = sd_bus_message_exit_container(message);
	return MIN(result, 0);
}
