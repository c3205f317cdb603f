/* Prints the variables that its arguments name, as getenv gives them. */
#include <stdio.h>
#include <stdlib.h>

int main(int count, char **words) {
    for (int i = 1; i < count; i++) puts(getenv(words[i]) ? getenv(words[i]) : "unset");
}
