package protocol

import "slices"

// distinct returns the first occurrence of each value, in order.
// Handlers use it so that a short request cannot get a huge response by naming one large thing many times.
func distinct[T comparable](values []T) []T {
	seen := make(map[T]struct{}, len(values))
	var firsts []T
	for _, value := range values {
		if _, repeated := seen[value]; !repeated {
			seen[value] = struct{}{}
			firsts = append(firsts, value)
		}
	}
	return firsts
}

// passesFilter reports whether a request's filter lets a value through. An empty filter lets everything through.
func passesFilter[T comparable](filter []T, value T) bool {
	return len(filter) == 0 || slices.Contains(filter, value)
}

// groupByTopic returns the values of each topic together, in the order in which the topics first occur.
func groupByTopic[T any, Key comparable](values []T, topicOf func(T) Key) (groups [][]T) {
	places := map[Key]int{}
	for _, value := range values {
		place, isKnown := places[topicOf(value)]
		if !isKnown {
			place = len(groups)
			places[topicOf(value)] = place
			groups = append(groups, nil)
		}
		groups[place] = append(groups[place], value)
	}
	return groups
}
