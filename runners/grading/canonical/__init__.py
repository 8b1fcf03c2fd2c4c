"""The one spelling of a text, a number, a formula or a phrase, in which it is compared."""
