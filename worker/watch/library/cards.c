/* Turns a value of CUDA_VISIBLE_DEVICES into one that names only the job's own cards. */
#include "watch.h"

enum { MAX_CARDS = 64, NO_CARD = -1, NAMED_BY_UUID = INT_MAX };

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
    for (const char *digit = word.text + (*word.text == '+'); *digit >= '0' && *digit <= '9' && number < 1000000; digit++)
        number = (number < 0 ? 0 : number * 10) + *digit - '0';
    return number;
}

/* Return which of the job's cards the word names. A UUID may be cut short. */
static int position_of(struct word word, struct list *own, struct list *uuids) {
    int number = number_of(word);
    for (int i = 0; i < own->count; i++) {
        if (number != NAMED_BY_UUID && number_of(own->words[i]) == number) return i;
        if (number == NAMED_BY_UUID && i < uuids->count && !strncmp(uuids->words[i].text, word.text, word.length)) return i;
    }
    return NO_CARD;
}

/* Return the card for a number that is not the job's own. With N cards, the numbers 0 to N - 1 get one each, also when
 * each is named by another process. So those take, in order, the cards that none of them names. */
static int stand_in(int number, struct list *own) {
    if (number >= own->count) return number % own->count;
    int others_before = number;
    for (int i = 0; i < own->count; i++) others_before -= number_of(own->words[i]) < number;
    for (int i = 0; i < own->count; i++)
        if (number_of(own->words[i]) >= own->count && others_before-- == 0) return i;
    return 0;
}

/* Write the value that stands for `wanted`, which is NULL if the variable is unset. */
bool own_cards(const char *wanted, char *out) {
    struct list own, uuids, named;
    if (!wanted) return JOIN(out, setting("=cards="));
    split(setting("=cards="), &own);
    split(setting("=uuids="), &uuids);
    split(wanted, &named);

    int cards[MAX_CARDS], count = 0;
    bool is_taken[MAX_CARDS] = {false}, stays[MAX_CARDS];
    for (; count < named.count && number_of(named.words[count]) != NO_CARD; count++) { /* CUDA stops there too */
        cards[count] = position_of(named.words[count], &own, &uuids);
        if ((stays[count] = cards[count] != NO_CARD)) is_taken[cards[count]] = true;
    }
    if (!count) return JOIN(out, wanted); /* it names no card, as "" and "-1" do */

    size_t used = 0;
    for (int i = 0; i < count && own.count; i++) {
        for (int tried = 0; cards[i] == NO_CARD && tried < own.count; tried++) {
            int card = (stand_in(number_of(named.words[i]), &own) + tried) % own.count;
            if (!is_taken[card]) is_taken[cards[i] = card] = true;
        }
        if (cards[i] == NO_CARD) continue; /* it names more cards than the job has */
        bool keeps_uuid = stays[i] && number_of(named.words[i]) == NAMED_BY_UUID && named.words[i].length > 8;
        struct word word = keeps_uuid ? named.words[i] : own.words[cards[i]];
        if (used + word.length + 2 > PATH_MAX) break;
        if (used) out[used++] = ',';
        memcpy(out + used, word.text, word.length);
        used += word.length;
    }
    out[used] = '\0';
    return true;
}
