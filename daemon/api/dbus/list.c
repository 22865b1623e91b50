#include "daemon/api/dbus/list.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/util.h"
#include "daemon/api/dbus/ping.h"
#include "daemon/api/dbus/value.h"
#include "daemon/core/dump.h"
#include "daemon/metrics.h"
#include "proto/filter.h"

enum {
	/* A page ends after this many bytes of records, whether they matched or not. */
	PAGE_BYTES_EXAMINED = 512 * 1024,
	/* Or this many of those that did, which cost more. */
	PAGE_BYTES_SENT = 32 * 1024,
	/* Or this many objects in a row that are of other devices, or hidden from the caller. */
	PAGE_SKIPS = 1024,
	/* Of all the filters together: each object is compared with every value. */
	FILTER_TEXT_MAX = 1024,
	/* Unfinished lists. Removing an object visits each. */
	USER_LISTINGS_MAX = 16,
	LISTINGS_MAX = 256,
	/* A bus hangs up on a sender whose message is over its limit, usually twice this. */
	METRICS_BYTES_MAX = 16 * 1024 * 1024,
};

/* Exact even where JSON's numbers are doubles. */
#define CURSOR_MAX (UINT64_C(1) << 52)

/* An unfinished list. It belongs to a user, for busctl makes each call on a new connection. */
struct bus_listing {
	/* Changes with each page, so that asking twice is refused and does not skip a page. */
	uint64_t cursor;
	/* Who was sent the cursor, and how much before it: returning it shows that to be read. */
	uint64_t peer_id;
	uint64_t sent_before;
	uint32_t uid;
	enum schema_object_type type;
	enum schema_object_type last_type;
	bool details;
	struct filter filter;
	struct dump dump;
	TAILQ_ENTRY(bus_listing) entry;
};

static void destroy_listing(struct bus_listing *listing)
{
	dump_close(&listing->dump);
	filter_done(&listing->filter);
	free(listing);
}

void bus_listings_drop(struct bus *bus)
{
	for (struct bus_listing *listing = TAILQ_FIRST(&bus->listings), *next; listing;
	     listing = next) {
		next = TAILQ_NEXT(listing, entry);
		destroy_listing(listing);
	}
	TAILQ_INIT(&bus->listings);
}

/* Makes room by dropping the longest unused list: the user's own, if they have their fill. */
static void keep_listing(struct bus *bus, struct bus_listing *listing)
{
	struct bus_listing *victim = NULL;
	struct bus_listing *other;
	size_t own = 0;
	size_t all = 0;

	TAILQ_FOREACH(other, &bus->listings, entry) {
		all++;
		if (other->uid == listing->uid && own++ == 0)
			victim = other;
	}
	if (own < USER_LISTINGS_MAX)
		victim = all < LISTINGS_MAX ? NULL : TAILQ_FIRST(&bus->listings);
	TAILQ_INSERT_TAIL(&bus->listings, listing, entry);
	if (victim) {
		TAILQ_REMOVE(&bus->listings, victim, entry);
		destroy_listing(victim);
	}
}

static int open_dump(struct bus_call *call, struct bus_listing *listing)
{
	struct record request = { 0 };
	int error;

	dump_close(&listing->dump);
	listing->filter.object = &schema_objects[listing->type];
	record_put_number(&request, USNIC_ATTR_DETAILS, listing->details);
	filter_narrow(&listing->filter, &request);
	error = request.error;
	if (!error)
		error = dump_open(&listing->dump, call->core, listing->type, record_root(&request),
				  listing->uid, &call->refusal);
	listing->dump.max_skips = PAGE_SKIPS;
	record_done(&request);
	return error;
}

/* -ENOENT after the last object of the last type. */
static int next_object(struct bus_call *call, struct bus_listing *listing, struct record *record)
{
	int error;

	while ((error = dump_next(&listing->dump, record)) == -ENOENT &&
	       listing->type != listing->last_type) {
		listing->type++;
		error = open_dump(call, listing);
		if (error)
			break;
	}
	return error;
}

static int append_object(sd_bus_message *reply, enum schema_object_type type,
			 const struct field *object)
{
	int result = sd_bus_message_open_container(reply, 'r', "oa{sv}");
	struct bus_path path;

	if (result >= 0)
		result = sd_bus_message_append(reply, "o", bus_object_path(type, object, &path));
	if (result >= 0)
		result = bus_append_properties(reply, type, object);
	return result < 0 ? result : sd_bus_message_close_container(reply);
}

/* -ENOENT if this page is the last. */
static int append_objects(struct bus_call *call, struct bus_listing *listing, uint32_t limit)
{
	uint32_t room = limit ? limit : UINT32_MAX;
	struct record record = { 0 };
	size_t examined = 0;
	size_t sent = 0;
	int result = 0;

	while (result >= 0 && room && examined < PAGE_BYTES_EXAMINED && sent < PAGE_BYTES_SENT) {
		const struct field *object;

		result = next_object(call, listing, &record);
		object = record_root(&record);
		examined += object->size;
		if (result < 0 || !filter_matches(&listing->filter, object))
			continue;
		sent += object->size;
		room--;
		result = append_object(call->reply, listing->type, object);
	}
	record_done(&record);
	return result == -EAGAIN ? 0 : result;
}

/* Takes over the listing. */
static int reply_page(struct bus_call *call, struct bus_listing *listing, uint32_t limit)
{
	int result = sd_bus_message_open_container(call->reply, 'a', "(oa{sv})");
	uint64_t cursor = 0;

	if (result >= 0)
		result = append_objects(call, listing, limit);
	if (result >= 0)
		result = bus_draw_secret(CURSOR_MAX, &cursor);
	if (result >= 0) {
		listing->cursor = cursor;
		listing->peer_id = call->peer->id;
		listing->sent_before = call->peer->window.sent;
		keep_listing(call->peer->bus, listing);
	} else {
		destroy_listing(listing);
	}
	if (result >= 0 || result == -ENOENT)
		result = sd_bus_message_close_container(call->reply);
	return result < 0 ? result : sd_bus_message_append(call->reply, "t", cursor);
}

static int read_type(struct bus_call *call, enum schema_object_type *ret_type)
{
	struct refusal known = { "" };
	const char *name;
	int result = sd_bus_message_read(call->message, "s", &name);

	if (result < 0)
		return result;
	for (int type = 0; type < SCHEMA_OBJECT_COUNT; type++) {
		size_t used = strlen(known.text);

		if (strcmp(name, schema_objects[type].name) == 0) {
			*ret_type = type;
			return 0;
		}
		(void)snprintf(known.text + used, sizeof(known.text) - used, "%s%s",
			       used ? ", " : "", schema_objects[type].name);
	}
	return refuse(&call->refusal, -EINVAL, "the type cannot be \"%.32s\", only %s", name,
		      known.text);
}

static int read_filters(struct bus_call *call, struct filter *filter)
{
	int result = sd_bus_message_enter_container(call->message, 'a', "{ss}");
	const char *values;
	const char *key;
	size_t length = 0;

	while (result >= 0 &&
	       (result = sd_bus_message_read(call->message, "{ss}", &key, &values)) > 0) {
		length += strlen(key) + strlen(values);
		if (length > FILTER_TEXT_MAX)
			return refuse(&call->refusal, -EINVAL, "the filters are over %d bytes long",
				      FILTER_TEXT_MAX);
		result = filter_add(filter, key, values, &call->refusal);
	}
	return result < 0 ? result : sd_bus_message_exit_container(call->message);
}

static int start_list(struct bus_call *call, struct bus_listing *listing, uint32_t *ret_limit)
{
	int result = read_type(call, &listing->type);
	int details = false;

	if (result < 0)
		return result;
	listing->last_type = listing->type;
	listing->filter.object = &schema_objects[listing->type];
	result = read_filters(call, &listing->filter);
	if (result >= 0)
		result = sd_bus_message_read(call->message, "bu", &details, ret_limit);
	if (result < 0)
		return result;
	listing->details = details || filter_needs_details(&listing->filter);
	return open_dump(call, listing);
}

static int start_dump(struct bus_call *call, struct bus_listing *listing, uint32_t *ret_limit)
{
	int result = sd_bus_message_read(call->message, "u", ret_limit);

	listing->last_type = SCHEMA_OBJECT_COUNT - 1;
	listing->details = true;
	return result < 0 ? result : open_dump(call, listing);
}

static int reply_first_page(struct bus_call *call,
			    int (*start)(struct bus_call *call, struct bus_listing *listing,
					 uint32_t *ret_limit))
{
	struct bus_listing *listing = calloc(1, sizeof(*listing));
	uint32_t limit = 0;
	int result;

	if (!listing)
		return -ENOMEM;
	listing->uid = call->peer->uid;
	result = start(call, listing, &limit);
	if (result >= 0)
		return reply_page(call, listing, limit);
	destroy_listing(listing);
	return result;
}

int bus_list(struct bus_call *call)
{
	return reply_first_page(call, start_list);
}

int bus_dump(struct bus_call *call)
{
	return reply_first_page(call, start_dump);
}

int bus_list_more(struct bus_call *call)
{
	struct bus *bus = call->peer->bus;
	struct bus_listing *listing;
	uint64_t cursor;
	uint32_t limit;
	int result = sd_bus_message_read(call->message, "tu", &cursor, &limit);

	if (result < 0)
		return result;
	TAILQ_FOREACH(listing, &bus->listings, entry)
		if (listing->cursor == cursor && listing->uid == call->peer->uid)
			break;
	if (!listing)
		return refuse(&call->refusal, -ESTALE,
			      "cursor %" PRIu64
			      " is not yours, was used, or made way for newer ones",
			      cursor);
	if (listing->peer_id == call->peer->id)
		bus_window_confirm(call->peer, listing->sent_before);
	TAILQ_REMOVE(&bus->listings, listing, entry);
	return reply_page(call, listing, limit);
}

int bus_get_metrics(struct bus_call *call)
{
	char *text = NULL;
	int result = metrics_render(call->core, call->peer->uid, &text, &call->refusal);

	if (result == 0 && strlen(text) > METRICS_BYTES_MAX)
		result =
			refuse(&call->refusal, -ENOBUFS,
			       "the metrics are too long for the bus; usnicctl metrics gives them");
	if (result == 0)
		result = sd_bus_message_append(call->reply, "s", text);
	free(text);
	return result;
}
