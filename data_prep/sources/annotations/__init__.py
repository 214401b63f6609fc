"""Objects as people and their tools wrote them down, with no need of the photos: a truth, labels, or corrections."""
