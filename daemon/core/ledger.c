#include "daemon/core/ledger.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

#include "common/util.h"

enum {
	/* Whole pages, and little enough that reserving them holds nobody up. */
	GROWTH_SLOTS = 1024
};

struct ledger_header {
	char magic[sizeof(LEDGER_MAGIC) - 1];
	uint32_t version;
	uint32_t entry_size;
	/* During an update: once the new slot is in use, the old one no longer counts. */
	uint32_t old_slot;
	uint32_t new_slot;
};

/* The reader comes after this process has died, so only the compiler could reorder stores. */
static void store_in_order(uint32_t *word, uint32_t value)
{
	atomic_signal_fence(memory_order_seq_cst);
	*(volatile uint32_t *)word = value;
	atomic_signal_fence(memory_order_seq_cst);
}

static int grow(struct ledger *ledger, struct refusal *refusal)
{
	size_t size = (size_t)ledger->capacity * LEDGER_ENTRY_SIZE;
	size_t more = (size_t)GROWTH_SLOTS * LEDGER_ENTRY_SIZE;
	/* A store to a hole on a full disk would be SIGBUS. */
	int error = posix_fallocate(ledger->fd, (off_t)size, (off_t)more);
	void *entries;

	if (error)
		return refuse(refusal, -error, "cannot grow the daemon's record: %s",
			      strerror(error));
	if (ledger->entries)
		entries = mremap(ledger->entries, size, size + more, MREMAP_MAYMOVE);
	else
		entries = mmap(NULL, more, PROT_READ | PROT_WRITE, MAP_SHARED, ledger->fd, 0);
	if (entries == MAP_FAILED)
		return refuse(refusal, -errno, "cannot map the daemon's record: %m");
	ledger->entries = entries;
	ledger->capacity += GROWTH_SLOTS;
	return 0;
}

int ledger_open(struct ledger *ledger, const char *path, struct refusal *refusal)
{
	static const struct ledger_header header = {
		.magic = LEDGER_MAGIC,
		.version = LEDGER_VERSION,
		.entry_size = LEDGER_ENTRY_SIZE,
	};
	struct ledger opened = { .spare = 1, .end = 2 };
	int error;

	(void)unlink(path);
	opened.fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (opened.fd < 0)
		return refuse(refusal, -errno, "cannot create %s: %m", path);
	error = grow(&opened, refusal);
	if (!opened.entries) {
		close(opened.fd);
		return error;
	}
	memcpy(opened.entries, &header, sizeof(header));
	*ledger = opened;
	return 0;
}

void ledger_close(struct ledger *ledger)
{
	if (!ledger->entries)
		return;
	munmap(ledger->entries, (size_t)ledger->capacity * LEDGER_ENTRY_SIZE);
	close(ledger->fd);
	*ledger = (struct ledger){ 0 };
}

int ledger_reserve(struct ledger *ledger, uint32_t *ret_slot, struct refusal *refusal)
{
	if (ledger->first_free != LEDGER_NO_SLOT) {
		*ret_slot = ledger->first_free;
		ledger->first_free = ledger->entries[*ret_slot].id;
		return 0;
	}
	if (ledger->end == ledger->capacity) {
		int error = grow(ledger, refusal);

		if (error)
			return error;
	}
	*ret_slot = ledger->end++;
	return 0;
}

void ledger_write(struct ledger *ledger, uint32_t *slot, const struct ledger_entry *entry)
{
	struct ledger_header *header = (struct ledger_header *)ledger->entries;
	struct ledger_entry hidden = *entry;
	uint32_t old_slot = *slot;

	*slot = ledger->spare;
	ledger->spare = old_slot;
	hidden.kind = LEDGER_FREE;
	ledger->entries[*slot] = hidden;

	store_in_order(&header->new_slot, *slot);
	store_in_order(&header->old_slot, old_slot);
	store_in_order(&ledger->entries[*slot].kind, entry->kind);
	store_in_order(&ledger->entries[old_slot].kind, LEDGER_FREE);
	store_in_order(&header->old_slot, LEDGER_NO_SLOT);
}

void ledger_release(struct ledger *ledger, uint32_t *slot)
{
	if (*slot == LEDGER_NO_SLOT)
		return;
	store_in_order(&ledger->entries[*slot].kind, LEDGER_FREE);
	ledger->entries[*slot].id = ledger->first_free;
	ledger->first_free = *slot;
	*slot = LEDGER_NO_SLOT;
}

static ssize_t read_slot(int fd, uint32_t slot, struct ledger_entry *ret_entry)
{
	return pread(fd, ret_entry, sizeof(*ret_entry), (off_t)slot * LEDGER_ENTRY_SIZE);
}

static int read_entries(int fd, ledger_visitor *visit, void *argument, struct refusal *refusal)
{
	uint32_t replaced = LEDGER_NO_SLOT;
	struct ledger_header header;
	struct ledger_entry entry;

	if (pread(fd, &header, sizeof(header), 0) != sizeof(header) ||
	    memcmp(header.magic, LEDGER_MAGIC, sizeof(header.magic)) != 0)
		return refuse(refusal, -EBADMSG, "the file is not a daemon's record");
	if (header.version != LEDGER_VERSION || header.entry_size != LEDGER_ENTRY_SIZE)
		return refuse(refusal, -EPROTONOSUPPORT,
			      "the record has format %u, and this daemon reads format %d",
			      header.version, LEDGER_VERSION);
	if (read_slot(fd, header.new_slot, &entry) == sizeof(entry) && entry.kind != LEDGER_FREE)
		replaced = header.old_slot;

	for (uint32_t slot = 1;; slot++) {
		ssize_t size = read_slot(fd, slot, &entry);
		int error;

		if (size < 0)
			return refuse(refusal, -errno, "cannot read the record: %m");
		if (size == 0)
			return 0;
		if (size != sizeof(entry))
			return refuse(refusal, -EBADMSG, "the record ends inside an entry");
		error = entry.kind == LEDGER_FREE || slot == replaced ? 0 : visit(&entry, argument);
		if (error)
			return error;
	}
}

int ledger_read(const char *path, ledger_visitor *visit, void *argument, struct refusal *refusal)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	int error;

	if (fd < 0)
		return refuse(refusal, -errno, "cannot open %s: %m", path);
	error = read_entries(fd, visit, argument, refusal);
	close(fd);
	return error;
}
