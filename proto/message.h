/* Records as generic netlink messages. */
#ifndef PROTO_MESSAGE_H
#define PROTO_MESSAGE_H

#include <netlink/attr.h>
#include <netlink/msg.h>

#include "common/refusal.h"
#include "proto/record.h"

/* What nlctrl answers for "usnic". It never changes, so our own clients need not ask. */
enum {
	MESSAGE_FAMILY_ID = 0x100
};

/* The netlink policy of one attribute, as the schema implies it. */
struct nla_policy message_policy(enum usnic_attribute attribute);

/* Fills an empty message. -EMSGSIZE if it is too small, or the record's own error. */
int message_encode(struct nl_msg *message, enum usnic_command command, uint32_t port,
		   uint32_t sequence, int flags, const struct record *record);
/* The same, less the attributes that have one of the schema flags in omitted. */
int message_encode_without(struct nl_msg *message, enum usnic_command command, uint32_t port,
			   uint32_t sequence, int flags, const struct record *record,
			   unsigned int omitted);

enum message_strictness {
	/* For replies: a newer daemon may send attributes that we do not know. */
	MESSAGE_LENIENT,
	/* For requests: only the command's attributes, once each, and all the required ones. */
	MESSAGE_STRICT,
};

/* Replaces the record's fields with those of a message whose nlmsg_len has been checked. */
int message_decode(const struct nlmsghdr *header, enum message_strictness strictness,
		   struct record *record, struct refusal *refusal);

/* The errno (or 0) of an NLMSG_ERROR or NLMSG_DONE message, with its extended-ack sentence. */
int message_decode_end(const struct nlmsghdr *header, struct refusal *refusal);

#endif
