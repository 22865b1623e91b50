#include "proto/message.h"

#include <errno.h>
#include <netlink/genl/genl.h>
#include <string.h>

#include "proto/schema.h"

enum {
	GID_SIZE = 16,
	BINARY_SIZE_MAX = 256,
	TEXT_SIZE_MAX = 4096,
	NEST_DEPTH_MAX = 4,
	ERRNO_MAX = 4095
};

static const struct nla_policy policies[] = {
	[SCHEMA_BOOL] = { NLA_U8, sizeof(uint8_t), sizeof(uint8_t) },
	[SCHEMA_U32] = { NLA_U32, sizeof(uint32_t), sizeof(uint32_t) },
	[SCHEMA_U64] = { NLA_U64, sizeof(uint64_t), sizeof(uint64_t) },
	[SCHEMA_TEXT] = { NLA_STRING, 1, TEXT_SIZE_MAX },
	[SCHEMA_GID] = { NLA_BINARY, GID_SIZE, GID_SIZE },
	[SCHEMA_NEST] = { NLA_NESTED, 0, UINT16_MAX },
	[SCHEMA_BINARY] = { NLA_BINARY, 0, BINARY_SIZE_MAX },
};

struct nla_policy message_policy(enum usnic_attribute attribute)
{
	return policies[schema_attributes[attribute].type];
}

static int encode_fields(struct nl_msg *message, const struct field *nest, unsigned int omitted);

static int encode_nest(struct nl_msg *message, const struct field *nest, unsigned int omitted)
{
	struct nlattr *start = nla_reserve(message, (int)nest->attribute | NLA_F_NESTED, 0);
	ptrdiff_t size;

	if (!start || encode_fields(message, nest, omitted))
		return -EMSGSIZE;
	/* nla_nest_end() would drop an empty nest. */
	size = (char *)nlmsg_tail(nlmsg_hdr(message)) - (char *)start;
	if (size > UINT16_MAX)
		return -EMSGSIZE;
	start->nla_len = size;
	return 0;
}

static int encode_field(struct nl_msg *message, const struct field *field, unsigned int omitted)
{
	int attribute = (int)field->attribute;

	if (schema_attributes[attribute].flags & omitted)
		return 0;
	switch (schema_attributes[attribute].type) {
	case SCHEMA_BOOL:
		return nla_put_u8(message, attribute, field->number != 0);
	case SCHEMA_U32:
		return nla_put_u32(message, attribute, field->number);
	case SCHEMA_U64:
		return nla_put_u64(message, attribute, field->number);
	case SCHEMA_NEST:
		return encode_nest(message, field, omitted);
	default:
		return nla_put(message, attribute, (int)field->size, field->data);
	}
}

static int encode_fields(struct nl_msg *message, const struct field *nest, unsigned int omitted)
{
	const struct field *field;

	record_for_each(field, nest)
		if (encode_field(message, field, omitted) < 0)
			return -EMSGSIZE;
	return 0;
}

int message_encode_without(struct nl_msg *message, enum usnic_command command, uint32_t port,
			   uint32_t sequence, int flags, const struct record *record,
			   unsigned int omitted)
{
	if (record->error)
		return record->error;
	if (!genlmsg_put(message, port, sequence, MESSAGE_FAMILY_ID, 0, flags, command,
			 USNIC_GENL_VERSION))
		return -EMSGSIZE;
	return encode_fields(message, record_root(record), omitted);
}

int message_encode(struct nl_msg *message, enum usnic_command command, uint32_t port,
		   uint32_t sequence, int flags, const struct record *record)
{
	return message_encode_without(message, command, port, sequence, flags, record, 0);
}

struct decoder {
	struct record *record;
	struct refusal *refusal;
	/* The command whose rules apply, if decoding is strict. */
	const struct schema_command *command;
};

static int decode_fields(const struct decoder *decoder, const struct nlattr *first, int size,
			 unsigned int depth);

static int check_payload(const struct nlattr *attribute, struct refusal *refusal)
{
	const struct schema_attribute *schema = &schema_attributes[nla_type(attribute)];
	const struct nla_policy *policy = &policies[schema->type];
	int size = nla_len(attribute);

	if (size < policy->minlen || size > policy->maxlen)
		return refuse(refusal, -EINVAL, "attribute %s cannot be %d bytes long",
			      schema->symbol, size);
	if (schema->type == SCHEMA_TEXT && strnlen(nla_data(attribute), size) == (size_t)size)
		return refuse(refusal, -EINVAL, "the text of attribute %s does not end with a NUL",
			      schema->symbol);
	return 0;
}

static int check_allowed(const struct decoder *decoder, int type)
{
	const struct schema_attribute *schema = &schema_attributes[type];
	const struct schema_command *command = decoder->command;

	if (!schema_list_has(command->required, type) && !schema_list_has(command->optional, type))
		return refuse(decoder->refusal, -EINVAL, "%s does not take attribute %s",
			      command->name, schema->symbol);
	if (!(schema->flags & SCHEMA_MULTI) && field_find(record_root(decoder->record), type))
		return refuse(decoder->refusal, -EINVAL, "attribute %s is given twice",
			      schema->symbol);
	return 0;
}

static int decode_nest(const struct decoder *decoder, const struct nlattr *attribute,
		       unsigned int depth)
{
	size_t nest = record_nest_begin(decoder->record, nla_type(attribute));
	int error = decode_fields(decoder, nla_data(attribute), nla_len(attribute), depth + 1);

	record_nest_end(decoder->record, nest);
	return error;
}

static int decode_field(const struct decoder *decoder, const struct nlattr *attribute,
			unsigned int depth)
{
	struct record *record = decoder->record;
	int type = nla_type(attribute);
	int error;

	if (type == USNIC_ATTR_PAD)
		return 0;
	if (type >= USNIC_ATTR_COUNT || schema_attributes[type].type == SCHEMA_NONE) {
		if (!decoder->command)
			return 0;
		return refuse(decoder->refusal, -EINVAL, "attribute %d is unknown", type);
	}
	error = decoder->command && depth == 0 ? check_allowed(decoder, type) : 0;
	if (!error)
		error = check_payload(attribute, decoder->refusal);
	if (error)
		return error;

	switch (schema_attributes[type].type) {
	case SCHEMA_BOOL:
		record_put_number(record, type, nla_get_u8(attribute) != 0);
		return 0;
	case SCHEMA_U32:
		record_put_number(record, type, nla_get_u32(attribute));
		return 0;
	case SCHEMA_U64:
		record_put_number(record, type, nla_get_u64(attribute));
		return 0;
	case SCHEMA_TEXT:
		record_put_text(record, type, nla_data(attribute));
		return 0;
	case SCHEMA_NEST:
		return decode_nest(decoder, attribute, depth);
	default:
		record_put_bytes(record, type, nla_data(attribute), nla_len(attribute));
		return 0;
	}
}

static int decode_fields(const struct decoder *decoder, const struct nlattr *first, int size,
			 unsigned int depth)
{
	const struct nlattr *attribute;
	int left;

	if (depth > NEST_DEPTH_MAX)
		return refuse(decoder->refusal, -EINVAL, "attributes are nested too deeply");
	nla_for_each_attr(attribute, first, size, left) {
		int error = decode_field(decoder, attribute, depth);

		if (error)
			return error;
	}
	if (left > 0)
		return refuse(decoder->refusal, -EINVAL,
			      "the last %d bytes of the message are not a whole attribute", left);
	return 0;
}

int message_decode(const struct nlmsghdr *header, enum message_strictness strictness,
		   struct record *record, struct refusal *refusal)
{
	const struct genlmsghdr *generic = nlmsg_data(header);
	struct decoder decoder = { .record = record, .refusal = refusal };
	int error;

	if (header->nlmsg_len < NLMSG_HDRLEN + GENL_HDRLEN)
		return refuse(refusal, -EINVAL,
			      "the message ends inside its generic netlink header");
	if (strictness == MESSAGE_STRICT) {
		if (generic->cmd >= USNIC_CMD_COUNT || !schema_commands[generic->cmd].name)
			return refuse(refusal, -EOPNOTSUPP, "command %u is unknown", generic->cmd);
		decoder.command = &schema_commands[generic->cmd];
	}

	record_reset(record);
	error = decode_fields(&decoder, genlmsg_attrdata(generic, 0), genlmsg_attrlen(generic, 0),
			      0);
	if (error)
		return error;
	if (record->error)
		return refuse(refusal, record->error, "there is no memory for the message");
	if (!decoder.command)
		return 0;
	for (const uint16_t *type = decoder.command->required; type && *type; type++)
		if (!field_find(record_root(record), *type))
			return refuse(refusal, -EINVAL, "%s needs attribute %s",
				      decoder.command->name, schema_attributes[*type].symbol);
	return 0;
}

/* The bytes of payload before the extended-ack attributes. */
static size_t end_header_size(const struct nlmsghdr *header)
{
	const struct nlmsgerr *report = nlmsg_data(header);

	if (header->nlmsg_type == NLMSG_DONE)
		return sizeof(report->error);
	if (header->nlmsg_flags & NLM_F_CAPPED || nlmsg_datalen(header) < (int)sizeof(*report))
		return sizeof(*report);
	return sizeof(report->error) + (size_t)report->msg.nlmsg_len;
}

int message_decode_end(const struct nlmsghdr *header, struct refusal *refusal)
{
	size_t skipped = end_header_size(header);
	const struct nlattr *sentence = NULL;
	int error;

	if ((size_t)nlmsg_datalen(header) < skipped)
		return refuse(refusal, -EPROTO, "the daemon's acknowledgement is cut short");
	memcpy(&error, nlmsg_data(header), sizeof(error));
	if (!error)
		return 0;
	if (error > 0 || error < -ERRNO_MAX)
		return refuse(refusal, -EPROTO, "the daemon sent %d, which is no errno", error);
	if (header->nlmsg_flags & NLM_F_ACK_TLVS)
		sentence =
			nlmsg_find_attr((struct nlmsghdr *)header, (int)skipped, NLMSGERR_ATTR_MSG);
	if (!sentence)
		return refuse(refusal, error, "%s", strerror(-error));
	return refuse(refusal, error, "%.*s", nla_len(sentence), (char *)nla_data(sentence));
}
