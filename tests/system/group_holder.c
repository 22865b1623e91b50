/*
 * Holds two groups of the transport that its argument names, each in a context of its own. It obeys
 * one line at a time, and answers each with the line's number and an errno or an event's type:
 *
 *	talk		a datagram each way
 *	send ADDRESS	a datagram from the first group
 *	burst ADDRESS	many, and long
 *	reset		moves the first group to RESET
 *	gid INDEX	queries a GID
 *	event		waits for one of the first context
 *
 * An empty line ends it.
 */
#include <stdio.h>
#include <stdlib.h>

#include "tests/system/rig/groups.h"

enum {
	BURST = 250
};

static int send_many(const struct member *from, const char *text, unsigned int count)
{
	static const char data[1000];
	struct usnic_send send = { .data = data, .length = sizeof(data) };
	struct usnic_completion completion = { .status = 0 };

	assert_int_equal(usnic_address_parse(text, &send.to), 0);
	for (unsigned int i = 0; i < count; i++)
		assert_int_equal(usnic_post_send(from->group, 0, &send, 1), 1);
	for (unsigned int i = 0; i < count && !completion.status; i++) {
		assert_int_equal(usnic_wait(from->group, SEND_CQ, PATIENCE_MS), 0);
		assert_int_equal(usnic_poll(from->group, SEND_CQ, &completion, 1), 1);
	}
	return completion.status;
}

static int obey(char *line, const struct member *a, const struct member *b)
{
	const char *word = strsep(&line, " \n");
	const char *argument = strsep(&line, "\n");

	if (strcmp(word, "send") == 0 || strcmp(word, "burst") == 0)
		return send_many(a, argument, word[0] == 's' ? 1 : BURST);
	if (strcmp(word, "reset") == 0)
		return usnic_group_modify(a->group, USNIC_GROUP_RESET, NULL);
	if (strcmp(word, "gid") == 0)
		return usnic_query_gid(a->site->context, strtoul(argument, NULL, 10),
				       &(struct in6_addr){ 0 });
	if (strcmp(word, "event") == 0)
		return (int)next_event(a->site).type;
	assert_string_equal(word, "talk");
	assert_reaches(a, b, &b->address);
	assert_reaches(b, a, &a->address);
	return 0;
}

int main(int argc, char **argv)
{
	const bool udp = argc > 1 && strcmp(argv[1], "udp") == 0;
	struct member a, b;
	char line[128];

	setenv("CMOCKA_TEST_ABORT", "1", true);
	a = ready_member(udp ? USNIC_TRANSPORT_UDP : USNIC_TRANSPORT_ROCE, NULL);
	b = ready_member(udp ? USNIC_TRANSPORT_UDP : USNIC_TRANSPORT_ROCE, NULL);
	for (int number = 1; fgets(line, sizeof(line), stdin) && line[0] != '\n'; number++) {
		printf("%d: %d.\n", number, obey(line, &a, &b));
		fflush(stdout);
	}
	usnic_group_destroy(a.group);
	assert_int_equal(usnic_pd_free(a.site->pd), 0);
	return rig_teardown(NULL);
}
