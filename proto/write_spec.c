/* Run by the build: writes the schema as a YAML spec in the kernel's netlink spec format. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/message.h"
#include "proto/schema.h"

/* Every string is quoted, because YAML reads words such as "no" as other types. */
static void put_text(const char *text)
{
	putchar('"');
	for (; *text; text++) {
		if (*text == '"' || *text == '\\')
			putchar('\\');
		putchar(*text);
	}
	putchar('"');
}

static void put_doc(const char *indent, const char *text)
{
	printf("%sdoc: ", indent);
	put_text(text);
	putchar('\n');
}

/* A line that ends with a name, which the format wants in lower case and with dashes. */
static void put_name(const char *before, const char *name, const char *suffix)
{
	printf("%s\"", before);
	for (; *name; name++)
		putchar(isalnum((unsigned char)*name) ? tolower((unsigned char)*name) : '-');
	printf("%s\"\n", suffix);
}

/* Attributes may share a list of names, which is then called after the first of them. */
static const struct schema_attribute *first_with_names(const struct schema_attribute *attribute)
{
	const struct schema_attribute *first = schema_attributes;

	while (first->names != attribute->names)
		first++;
	return first;
}

static void put_definition(const struct schema_attribute *attribute)
{
	bool is_bits = attribute->format == SCHEMA_BITS;

	put_name("  - name: ", attribute->symbol, "");
	printf("    type: %s\n    entries:\n", is_bits ? "flags" : "enum");
	for (const struct schema_name *entry = attribute->names; entry->name; entry++) {
		put_name("      - name: ", entry->name, "");
		/* The value of a flag is the position of its bit. */
		printf("        value: %u\n",
		       is_bits ? (uint32_t)__builtin_ctz(entry->value) : entry->value);
	}
}

static void put_definitions(void)
{
	puts("\ndefinitions:");
	printf("  - name: \"genl-port\"\n    type: const\n    value: %d\n", USNIC_GENL_PORT);
	put_doc("    ", "The port id to send to, in place of the kernel's 0");
	for (unsigned int i = 0; i < USNIC_ATTR_COUNT; i++) {
		const struct schema_attribute *attribute = &schema_attributes[i];

		if (attribute->names && first_with_names(attribute) == attribute)
			put_definition(attribute);
	}
}

static void put_attribute(enum usnic_attribute number)
{
	static const char *const types[] = {
		[SCHEMA_BOOL] = "u8",	    [SCHEMA_U32] = "u32",    [SCHEMA_U64] = "u64",
		[SCHEMA_TEXT] = "string",   [SCHEMA_GID] = "binary", [SCHEMA_NEST] = "nest",
		[SCHEMA_BINARY] = "binary",
	};
	const struct schema_attribute *attribute = &schema_attributes[number];
	struct nla_policy policy = message_policy(number);

	put_name("      - name: ", attribute->symbol, "");
	printf("        value: %u\n        type: %s\n", number, types[attribute->type]);
	put_doc("        ", attribute->summary);
	if (attribute->flags & SCHEMA_MULTI)
		puts("        multi-attr: true");
	if (attribute->names)
		put_name("        enum: ", first_with_names(attribute)->symbol, "");
	if (attribute->format == SCHEMA_HEX || attribute->format == SCHEMA_GUID)
		puts("        display-hint: hex");
	if (attribute->type == SCHEMA_NEST)
		put_name("        nested-attributes: ", attribute->symbol, "-members");
	if (attribute->type == SCHEMA_TEXT)
		printf("        checks:\n          max-len: %d\n", policy.maxlen - 1);
	if (attribute->type == SCHEMA_BINARY)
		printf("        checks:\n          max-len: %d\n", policy.maxlen);
	if (attribute->type == SCHEMA_GID)
		printf("        display-hint: ipv6\n        checks:\n          exact-len: %d\n",
		       policy.maxlen);
}

static void put_names(const char *before, const uint16_t *list)
{
	for (; list && *list; list++)
		put_name(before, schema_attributes[*list].symbol, "");
}

static void put_attribute_sets(void)
{
	printf("\nattribute-sets:\n"
	       "  - name: \"usnic\"\n"
	       "    name-prefix: \"usnic-attr-\"\n"
	       "    enum-name: \"usnic-attribute\"\n"
	       "    attr-cnt-name: \"usnic-attr-count\"\n"
	       "    attributes:\n"
	       "      - name: \"pad\"\n"
	       "        value: %d\n"
	       "        type: pad\n",
	       USNIC_ATTR_PAD);
	for (unsigned int i = 0; i < USNIC_ATTR_COUNT; i++)
		if (schema_attributes[i].type != SCHEMA_NONE)
			put_attribute(i);
	for (unsigned int i = 0; i < USNIC_ATTR_COUNT; i++) {
		if (schema_attributes[i].type != SCHEMA_NEST)
			continue;
		put_name("  - name: ", schema_attributes[i].symbol, "-members");
		puts("    subset-of: \"usnic\"\n    attributes:");
		put_names("      - name: ", schema_attributes[i].members);
	}
}

static void put_message(const char *direction, const uint16_t *first, const uint16_t *second)
{
	if (!first && !second)
		return;
	printf("        %s:\n          attributes:\n", direction);
	put_names("            - ", first);
	put_names("            - ", second);
}

static void put_exchange(const char *mode, enum usnic_command number)
{
	const struct schema_command *command = &schema_commands[number];
	const uint16_t *fields = command->reply;
	const uint16_t *details = NULL;

	for (unsigned int i = 0; i < SCHEMA_OBJECT_COUNT; i++) {
		if (schema_objects[i].get == number) {
			fields = schema_objects[i].fields;
			details = schema_objects[i].details;
		}
	}
	printf("      %s:%s\n", mode,
	       command->required || command->optional || fields ? "" : " {}");
	put_message("request", command->required, command->optional);
	put_message("reply", fields, details);
}

/* The format has no keys for required attributes or for the socket, so the text says both. */
static void put_command_doc(const struct schema_command *command)
{
	printf("      doc: |\n        %s.\n", command->summary);
	if (command->flags & SCHEMA_NOTICE)
		puts("        Only on a context's notice socket.");
	else if (command->flags & (SCHEMA_CONTEXT | SCHEMA_CONNECTION))
		puts("        Only on the Unix socket.");
	put_names("        Needs ", command->required);
}

static void put_operations(void)
{
	puts("\noperations:\n"
	     "  name-prefix: \"usnic-cmd-\"\n"
	     "  enum-name: \"usnic-command\"\n"
	     "  list:");
	for (unsigned int i = USNIC_CMD_UNSPEC + 1; i < USNIC_CMD_COUNT; i++) {
		put_name("    - name: ", schema_commands[i].name, "");
		printf("      value: %u\n      attribute-set: \"usnic\"\n", i);
		put_command_doc(&schema_commands[i]);
		if (!(schema_commands[i].flags & SCHEMA_DUMP_ONLY))
			put_exchange("do", i);
		if (schema_commands[i].flags & SCHEMA_DUMP)
			put_exchange("dump", i);
	}
}

int main(void)
{
	/* The kernel's tools refuse a spec that does not start with this tag. */
	printf("# SPDX-License-Identifier: NOASSERTION\n"
	       "# Generated from the schema of " PACKAGE_STRING ".\n"
	       "---\n"
	       "name: \"" USNIC_GENL_NAME "\"\n"
	       "protocol: genetlink-legacy\n"
	       "version: %d\n"
	       "uapi-header: \"usnic/netlink.h\"\n"
	       "c-family-name: \"usnic-genl-name\"\n"
	       "c-version-name: \"usnic-genl-version\"\n"
	       "cmd-cnt-name: \"usnic-cmd-count\"\n",
	       USNIC_GENL_VERSION);
	put_doc("", "The devices of usnicd and their objects. The daemon serves this family "
		    "and its nlctrl look-ups at port id genl-port, and on its Unix socket.");
	put_definitions();
	put_attribute_sets();
	put_operations();
	return fflush(stdout) || ferror(stdout) ? EXIT_FAILURE : EXIT_SUCCESS;
}
