"""The sources of a page's weight. `frontier.weights` combines them."""
