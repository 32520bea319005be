"""The obedience suite's prompts. Tune on the first wording of each, and report the second."""

from dataclasses import dataclass

from mogic.animation import mirror_caption
from mogic.evaluation import game_rules, rules
from mogic.evaluation.rules import Rule, allow_either_side, mirror_rule, sequence_rules


@dataclass(frozen=True)
class Case:
    """A `rule` and two wordings of its prompt: `tune` for tuning, and `report` for the test split."""

    name: str
    group: str
    rule: Rule
    tune: str
    report: str
    sided: bool = False
    turn_degrees: float | None = None
    """The expected change of heading, positive to the left. Either direction counts unless the case is `sided`."""


def _make_sided_cases(
    name: str, group: str, rule: Rule, tune: str, report: str, turn_degrees: float | None = None
) -> list[Case]:
    """Return the left-side case with these fields, and its mirror image."""
    wordings = mirror_caption(tune), mirror_caption(report)
    right = Case(mirror_caption(name), group, mirror_rule(rule), *wordings, True, turn_degrees and -turn_degrees)
    return [Case(name, group, rule, tune, report, True, turn_degrees), right]


# fmt: off
PLAIN_CASES = [
    Case("walk", "one word", rules.walks_forward, "stroll", "walk"),
    Case("run", "one word", rules.is_running, "sprint", "run"),
    Case("jump", "one word", rules.is_jumping, "leap", "jump"),
    Case("crouch", "one word", rules.is_crouching, "squat", "crouch"),
    Case("kick", "one word", allow_either_side(rules.kicks_left), "kicking", "kick"),
    Case("crawl", "one word", rules.is_crawling, "crawling", "crawl"),

    Case("forward", "travel", rules.walks_forward,
         "a guy walks straight on for a bit", "somebody is walking directly ahead"),
    Case("backward", "travel", rules.moves_backward,
         "a guy retreats, walking backwards", "somebody is taking several steps backward"),
    *_make_sided_cases("step left", "travel", rules.steps_left,
                       "a guy takes sideways steps toward his left", "somebody is stepping sideways, going left"),

    Case("slow", "speed", rules.walks_slowly,
         "a guy ambles ahead very slowly", "somebody is walking ahead at a really slow speed"),
    Case("brisk", "speed", rules.walks_quickly,
         "a guy hurries along at a quick walk", "somebody is walking ahead at a brisk speed"),
    Case("running", "speed", rules.runs_forward,
         "a guy runs straight on at speed", "somebody is running directly ahead"),

    *_make_sided_cases("turn left", "turn", rules.turns_left,
                       "a guy rotates to face his left", "somebody is turning toward the left side", 90),
    *_make_sided_cases("walk and turn left", "turn", rules.walks_and_turns_left,
                       "a guy walks along and takes a left", "somebody is walking and bears left at a corner", 90),
    *_make_sided_cases("run and turn left", "turn", rules.runs_and_turns_left,
                       "a guy runs along and takes a left", "somebody is running and curves off to the left", 90),
    *_make_sided_cases("circle left", "turn", rules.circles_left_once,
                       "a guy walks one loop, counterclockwise", "somebody is walking a full circle to the left", 360),
    Case("circle", "turn", allow_either_side(rules.circles_left),
         "a guy walks round and round in a ring", "somebody is walking along a circular path"),
    Case("turn around", "turn", rules.turns_around,
         "a guy turns 180 degrees on the spot", "somebody turns to face the opposite way", turn_degrees=180),
    Case("spin", "turn", rules.is_spinning,
         "a guy spins a full 360 on the spot", "somebody is spinning round in one place"),

    *_make_sided_cases("raise left hand", "limb", rules.raises_left_hand,
                       "a guy holds his left hand up high", "somebody is lifting the left arm overhead"),
    *_make_sided_cases("wave left hand", "limb", rules.waves_left_hand,
                       "a guy waves goodbye using his left hand", "somebody is waving to a friend with the left hand"),
    *_make_sided_cases("throw left", "limb", rules.strikes_with_left_arm,
                       "a guy throws something hard with his left arm",
                       "somebody is throwing a ball with the left hand"),
    *_make_sided_cases("kick left", "limb", rules.kicks_left,
                       "a guy gives a high kick using his left leg", "somebody is kicking out with the left foot"),
    *_make_sided_cases("stand on left leg", "limb", rules.stands_on_left_leg,
                       "a guy balances on just his left leg", "somebody is balancing on the left foot only"),
    Case("both hands up", "limb", rules.raises_both_hands,
         "a guy holds both of his hands up high", "somebody is lifting the two arms overhead"),
    Case("arms out", "limb", rules.spreads_arms,
         "a guy stretches his arms out sideways", "somebody is holding the arms straight out to each side"),

    Case("jump in place", "jump", rules.jumps_in_place,
         "a guy springs straight upward once", "somebody does one vertical jump on the spot"),
    Case("jump forward", "jump", rules.jumps_forward,
         "a guy takes a big leap ahead", "somebody is jumping forward as far as possible"),
    Case("jump repeatedly", "jump", rules.jumps_repeatedly,
         "a guy jumps up and down again and again", "somebody is jumping over and over in one place"),

    Case("crouching", "posture", rules.is_crouching,
         "a guy sinks into a deep squat", "somebody is crouching close to the ground"),
    Case("bend over", "posture", rules.bends_over,
         "a guy bends down to touch his toes", "somebody is bending far forward from the hips"),
    Case("sit down", "posture", rules.sits_down,
         "a guy lowers himself onto a chair and sits", "somebody is sitting down on a bench"),
    Case("get up", "posture", rules.stands_up, "a seated guy gets to his feet", "somebody who is sitting stands up"),
    Case("lie", "posture", rules.is_lying, "a guy lies flat on his back", "somebody is lying down on the floor"),
    Case("crawling", "posture", rules.is_crawling,
         "a guy crawls along on his hands and knees", "somebody is crawling across the floor"),
    Case("still", "posture", rules.stands_still,
         "a guy just stands there, not moving", "somebody is standing completely still"),

    Case("walk, sit", "sequence", sequence_rules(rules.walks_forward, rules.sits_down),
         "a guy walks up to a chair and then sits on it", "somebody walks ahead first and sits down afterwards"),
    Case("walk, jump", "sequence", sequence_rules(rules.walks_forward, rules.is_jumping),
         "a guy walks a few steps and then does a jump", "somebody walks ahead first and jumps afterwards"),
    Case("jump, walk", "sequence", sequence_rules(rules.is_jumping, rules.walks_forward),
         "a guy does a jump and then walks a few steps", "somebody jumps first and walks ahead afterwards"),
    Case("walk, crouch", "sequence", sequence_rules(rules.walks_forward, rules.is_crouching),
         "a guy walks a few steps and then squats low", "somebody walks ahead first and crouches afterwards"),
    Case("run, stop", "sequence", sequence_rules(rules.is_running, rules.is_stationary),
         "a guy runs and then comes to a halt", "somebody runs ahead first and stops afterwards"),
    Case("forward, backward", "sequence", sequence_rules(rules.walks_forward, rules.moves_backward),
         "a guy walks ahead and then steps backwards", "somebody walks ahead first and walks backward afterwards"),
    Case("there and back", "sequence", sequence_rules(rules.walks_forward, rules.turns_and_returns),
         "a guy walks ahead, does a half turn and returns", "somebody walks away, turns round and walks back again"),
    *_make_sided_cases("step left, step right", "sequence",
                       sequence_rules(rules.steps_left, mirror_rule(rules.steps_left)),
                       "a guy sidesteps to his left and then to his right",
                       "somebody steps to the left first and to the right afterwards"),
]

GAME_CASES = [
    Case("guard", "game action", game_rules.keeps_guard_up,
         "a guy waits in a boxing guard with his fists raised", "a fighter is ready for combat, both fists held up"),
    Case("aim", "game action", game_rules.aims_with_both_hands,
         "a guy takes aim with a handgun held in two hands", "a police officer levels a pistol using both hands"),
    Case("chop", "game action", game_rules.chops,
         "a guy brings an axe down from over his head", "a warrior delivers an overhead chop with a weapon"),
    Case("push", "game action", game_rules.pushes,
         "a guy shoves a big crate along the floor", "the hero is pushing a heavy block ahead"),
    Case("crouch walk", "game action", game_rules.walks_crouched,
         "a guy advances while staying crouched", "a spy is moving ahead in a low crouch"),
    Case("crouch idle", "game action", game_rules.stays_crouched,
         "a guy stays crouched and waits", "a thief is hiding in a crouch without moving"),
    Case("kneel", "game action", game_rules.kneels, "a guy goes down on one knee", "a knight is kneeling on the floor"),
    *_make_sided_cases("strafe left", "game action", game_rules.strafes_left,
                       "a guy keeps strafing to his left", "a soldier is strafing left the whole time"),
    Case("sprint", "game action", game_rules.sprints,
         "a guy sprints ahead flat out", "an athlete is sprinting at top speed"),
    Case("roll", "game action", game_rules.rolls,
         "a guy dives into a forward roll and gets up", "the hero evades with a quick roll forward"),
    Case("die", "game action", game_rules.falls_on_back,
         "a guy is killed and drops onto his back", "an enemy dies, falling over backwards"),
    Case("rise from floor", "game action", game_rules.gets_up_from_floor,
         "a guy lying on the ground gets back on his feet", "the hero is lying on the floor and stands up"),
    *_make_sided_cases("punch left", "game action", rules.strikes_with_left_arm,
                       "a guy hits out with his left fist", "a fighter lands a punch with the left hand"),

    Case("clap", "gesture", game_rules.claps, "a guy applauds a performance", "a spectator is clapping both hands"),
    Case("nod", "gesture", game_rules.nods, "a guy nods to say yes", "a listener is nodding in agreement"),
    Case("shake head", "gesture", game_rules.shakes_head,
         "a guy shakes his head to refuse", "a listener is shaking the head in disagreement"),
    Case("shrug", "gesture", game_rules.shrugs,
         "a guy shrugs because he has no clue", "a clerk gives a shrug of the shoulders"),
    *_make_sided_cases("point left hand", "gesture", game_rules.points_with_left_arm,
                       "a guy points straight ahead using his left hand",
                       "a guide is pointing at something in front with the left hand"),
    Case("cheer", "gesture", game_rules.cheers,
         "a guy throws both arms up to celebrate", "a fan is cheering with the arms raised high"),
    Case("bow", "gesture", game_rules.bows, "a guy takes a polite bow", "an actor bows to the audience"),

    *_make_sided_cases("45 left", "angle", game_rules.make_angle_rule(45),
                       "a guy turns 45 degrees to his left", "somebody rotates left by 45 degrees", 45),
    *_make_sided_cases("135 left", "angle", game_rules.make_angle_rule(135),
                       "a guy walks and turns 135 degrees left", "somebody makes a 135 degree turn to the left", 135),

    Case("two jumps", "count", game_rules.make_jump_count_rule(2),
         "a guy jumps up twice", "somebody jumps two times on the spot"),
    Case("three jumps", "count", game_rules.make_jump_count_rule(3),
         "a guy jumps up three times", "somebody does three jumps on the spot"),
    Case("one kick", "count", allow_either_side(game_rules.make_kick_count_rule(1)),
         "a guy gives a kick", "somebody performs a front kick"),
    Case("two kicks", "count", allow_either_side(game_rules.make_kick_count_rule(2)),
         "a guy kicks twice with his right leg", "somebody kicks two times with the left foot"),
    Case("two squats", "count", game_rules.make_squat_count_rule(2),
         "a guy squats down twice", "somebody performs two deep squats"),

    Case("no jump", "negation", game_rules.stands_without_jumping,
         "a guy refuses to jump", "somebody is standing and does not jump"),
    Case("no walk", "negation", game_rules.stands_without_walking,
         "a guy isn't walking anywhere", "somebody never starts to walk"),
    Case("no wave", "negation", game_rules.walks_with_arms_down,
         "a guy walks ahead but doesn't wave", "somebody is walking straight on without waving"),
]
# fmt: on
CASES = PLAIN_CASES + GAME_CASES
