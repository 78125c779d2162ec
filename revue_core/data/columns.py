"""Column name constants. `schema.py` lists their aliases in source files."""

GUEST_ID = "guest_id"
LISTING_ID = "listing_id"
HOST_ID = "host_id"
DATE = "date"
MARKET = "market"
# The instant of an event or a booking, in UTC if the source gave an offset. Optional and nullable.
TIMESTAMP = "timestamp"
# The position of a row's increment in the order of all increments.
SEQUENCE = "sequence"

# Listings
LATITUDE = "latitude"
LONGITUDE = "longitude"
NAME = "name"
DESCRIPTION = "description"
NEIGHBORHOOD_OVERVIEW = "neighborhood_overview"
LISTING_URL = "listing_url"
NEIGHBOURHOOD = "neighbourhood"
ROOM_TYPE = "room_type"
PROPERTY_TYPE = "property_type"
ACCOMMODATES = "accommodates"
BEDROOMS = "bedrooms"
BEDS = "beds"
BATHROOMS = "bathrooms"
PRICE = "price"
MINIMUM_NIGHTS = "minimum_nights"
MAXIMUM_NIGHTS = "maximum_nights"
AMENITIES = "amenities"
RATING = "rating"
BOOKABLE = "bookable"
LAST_SCRAPED = "last_scraped"
LISTED = "listed"
REVIEW_COUNT = "number_of_reviews"

# Reviews and stays
COMMENTS = "comments"
LANGUAGE = "language"
STARS = "stars"
# True for the stays of an id that many people share, such as "walk-in".
PLACEHOLDER = "placeholder"
CHECK_IN = "check_in"
CHECK_OUT = "check_out"
PARTY_SIZE = "party_size"
PRICE_PAID = "price_paid"
# True for an upcoming booking with no booking date. Its `date` is imputed, so it is part of its
# guest's history, but neither counts towards popularity nor is a target to predict.
UNDATED = "undated"
# Optional columns, present only if the source has them.
BOOKING_COLUMNS = (CHECK_IN, CHECK_OUT, PARTY_SIZE, PRICE_PAID, UNDATED, TIMESTAMP)
BOOKING_ID = "booking_id"
BOOKED_ON = "booked_on"
UPDATED_AT = "updated_at"
# The price of the whole stay.
REVENUE = "revenue"
# Optional columns that the history keeps and no model reads.
BOOKING_RECORD_COLUMNS = (BOOKING_ID, BOOKED_ON, UPDATED_AT, REVENUE)
# Whether a booking is a stay, or why it is not. `bookings.py` lists the values.
OUTCOME = "outcome"

# Events and the calendar
KIND = "kind"
AVAILABLE = "available"
