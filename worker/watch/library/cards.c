/* Turns a value of CUDA_VISIBLE_DEVICES into one that names only the job's own cards. */
#include "watch.h"

enum { MAX_CARDS = 64, NO_CARD = -1, NAMED_BY_UUID = INT_MAX };
enum { MIN_UUID_LENGTH = sizeof "GPU-12345" - 1 }; /* a shorter start of one could fit another job's card too */

struct list {
    int count;
    struct word {
        const char *text;
        size_t length;
    } words[MAX_CARDS];
};

static void split(const char *text, struct list *list) {
    for (list->count = 0; text && *text && list->count < MAX_CARDS; text += *text == ',') {
        text += strspn(text, " ");
        list->words[list->count++] = (struct word){text, strcspn(text, ", ")};
        text += strcspn(text, ",");
    }
}

/* As in CUDA, a number is read up to its first other character. */
static int number_of(struct word word) {
    if (has_prefix(word.text, "GPU-") || has_prefix(word.text, "MIG-")) return NAMED_BY_UUID;
    int number = NO_CARD;
    const char *digit = word.text + (*word.text == '+');
    for (; *digit >= '0' && *digit <= '9' && number < 1000000; digit++)
        number = (number < 0 ? 0 : number * 10) + *digit - '0';
    return number;
}

/* Return which of the job's cards the word names. A UUID may be cut short. */
static int position_of(struct word word, struct list *own, struct list *uuids) {
    int number = number_of(word);
    for (int i = 0; i < own->count; i++) {
        if (number != NAMED_BY_UUID && number_of(own->words[i]) == number) return i;
        if (number == NAMED_BY_UUID && i < uuids->count && !strncmp(uuids->words[i].text, word.text, word.length))
            return i;
    }
    return NO_CARD;
}

/* Return the card for a number that is not the job's own. With N cards, the numbers 0 to N - 1 must get one each, also
 * when each rank names only its own. So those that are not the job's take, in order, its cards from N upwards. */
static int stand_in(int number, struct list *own) {
    if (number >= own->count) return number % own->count;
    int others_before = number;
    for (int i = 0; i < own->count; i++) others_before -= number_of(own->words[i]) < number;
    for (int i = 0; i < own->count; i++)
        if (number_of(own->words[i]) >= own->count && others_before-- == 0) return i;
    return 0;
}

/* Return the first card that is not taken, starting with the stand-in for this number. */
static int free_card(int number, struct list *own, const bool is_taken[]) {
    for (int tried = 0; tried < own->count; tried++) {
        int card = (stand_in(number, own) + tried) % own->count;
        if (!is_taken[card]) return card;
    }
    return NO_CARD;
}

/* Write the value that stands for `wanted`, which is NULL if the variable is unset. */
void own_cards(const char *wanted, char *out, size_t room) {
    struct list own, uuids, named;
    split(setting("=cards="), &own);
    split(setting("=uuids="), &uuids);
    split(wanted, &named);

    /* First the job's own cards keep their places. As in CUDA, the list ends at a word that names no card. */
    int cards[MAX_CARDS], count = 0;
    bool is_taken[MAX_CARDS] = {false};
    for (; count < named.count && number_of(named.words[count]) != NO_CARD; count++) {
        cards[count] = position_of(named.words[count], &own, &uuids);
        if (cards[count] != NO_CARD) is_taken[cards[count]] = true;
    }
    *out = '\0';
    if (!count) { /* it is unset, or names no card, as "" and "-1" do */
        join(out, room, wanted ? wanted : setting("=cards="), (char *)NULL);
        return;
    }

    size_t used = 0;
    for (int i = 0; i < count; i++) {
        struct word word = named.words[i];
        bool keeps_uuid = cards[i] != NO_CARD && number_of(word) == NAMED_BY_UUID && word.length >= MIN_UUID_LENGTH;
        int card = cards[i] != NO_CARD ? cards[i] : free_card(number_of(word), &own, is_taken);
        if (card == NO_CARD) continue; /* it names more cards than the job has */
        is_taken[card] = true;
        if (!keeps_uuid) word = own.words[card];
        if (used + word.length + 2 > room) break;
        if (used) out[used++] = ',';
        put(out + used, word.text, word.length);
        used += word.length;
    }
}

/* The shim loads this library in order to ask these. */
EXPORT void gpuqueue_own_cards(const char *wanted, char *out, size_t room) { own_cards(wanted, out, room); }
EXPORT const char *gpuqueue_setting(const char *prefix) { return setting(prefix); }
