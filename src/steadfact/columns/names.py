"""What a column's name suggests. A name only ever supports the evidence of the column's values."""

import re

_UNIT_NOUN = "subject|u?subj|participant|respondent|patient|person|user|sample|case|record|animal|household"
_NUMBERED_UNIT = rf"({_UNIT_NOUN}|session|site|batch)([ _.]?(id|no\.?|nr\.?|num|number|code|#))?"
_LABEL_NAME = re.compile(
    rf"(?i){_NUMBERED_UNIT}|(p|s|u|hh|resp)?id|id[ _.]\w+|seqn|code|no\.|nr\.?|(.*[ _])?date"
)
# family_id or FamilyID. A questionnaire item, such as social_id, can also have such a name.
_NAME_WITH_ID_SUFFIX = re.compile(r"(?i:.*[ _.]id)|.*[a-z]I[Dd]")
_TIME_NAME = re.compile(
    r"(?i)(t|time|timestamp|time.?point|frame|trial|day|week|month|year|visit|wave)"
    r"([ _]?[(\[]?(s|ms|sec|min|h)[)\]]?)?"
)
# The numeric columns that Qualtrics, REDCap, SurveyMonkey and LimeSurvey add to the answers.
_SURVEY_METADATA_NAME = re.compile(
    r"(?i)status|progress|finished|completed?\??(\.\d+)?|.+_complete|lastpage|seed|collector.?id"
    r"|(location.?)?(latitude|longitude)|lat|lon|lng|duration( \(in seconds\))?|interviewtime"
    r"|q_recaptchascore|.*(first.click|last.click|page.submit|click.count)|.*_do_.*"
)
_BACKGROUND_NAME = re.compile(
    r"(?i)(age|sex|gender|educ(ation)?|race|ethnicity|income|country|region|marital|group|condition|arm"
    r"|consent|weight)([ _.]*(\d+|years?|level|group|status))?|duration.*"
)


def is_unnamed(name: object) -> bool:
    """Return whether `name` is the placeholder for an empty header cell, which is also that of pandas."""
    return isinstance(name, str) and name.startswith("Unnamed: ")


def is_label_name(name: str) -> bool:
    """Return whether `name` is typical of a column of labels, as "subject" and "ID" are."""
    return bool(_LABEL_NAME.fullmatch(name))


def is_identifier_name(name: str) -> bool:
    """Return whether `name` is a label name, ends in "id", or is a placeholder."""
    return is_unnamed(name) or is_label_name(name) or bool(_NAME_WITH_ID_SUFFIX.fullmatch(name))


def is_time_name(name: str) -> bool:
    """Return whether `name` is typical of a time or an occasion."""
    return bool(_TIME_NAME.fullmatch(name))


def is_survey_metadata_name(name: str) -> bool:
    """Return whether a survey platform adds a column of this name to its exports."""
    return bool(_SURVEY_METADATA_NAME.fullmatch(name))


def is_background_name(name: str) -> bool:
    """Return whether, in a survey, `name` is typical of a column that is not an item."""
    return bool(_BACKGROUND_NAME.fullmatch(name)) or is_survey_metadata_name(name) or is_time_name(name)


def get_stem(name: str) -> str:
    """Return `name` without its digits. The items of one questionnaire often share a stem."""
    return re.sub(r"\d+", "", name)
